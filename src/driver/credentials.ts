import { isDeepStrictEqual } from "node:util";
import type { Credential, Records } from "../store/records.ts";
import type { StoredRun } from "../store/store.ts";

/** The newest first, and the one that made the run last. None once the run has ended. */
export function storedCredentials({ credential, spares }: StoredRun, records: Records): Credential[] {
  if (!credential) return [];
  return [...(spares ? records.open("spares", spares) : []), records.open("credential", credential)];
}

/** The credentials that a run's user has shown. Nobody can tell which will last, so the run goes on with whichever works. */
export class Credentials {
  private refusals = 0;

  /** In the order in which to try them. */
  constructor(private queue: Credential[]) {}

  get next(): Credential {
    return this.queue[0] ?? {};
  }

  update(stored: Credential[]): void {
    const isIn = (list: Credential[], one: Credential) => list.some((other) => isDeepStrictEqual(one, other));
    const fresh = stored.filter((one) => !isIn(this.queue, one));
    this.queue = [...fresh, ...this.queue.filter((one) => isIn(stored, one))];
  }

  /** Each leg may try them all. */
  startLeg(): void {
    this.refusals = 0;
  }

  /** True if there is another that this leg has not tried. */
  refused(credential: Credential): boolean {
    this.queue = [...this.queue.filter((one) => one !== credential), credential];
    return ++this.refusals < this.queue.length;
  }
}
