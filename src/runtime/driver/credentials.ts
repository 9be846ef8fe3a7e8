import { isDeepStrictEqual } from "node:util";
import type { Credential } from "../../core/log/format.ts";
import type { Records } from "../../store/records.ts";
import type { StoredRun } from "../../store/store.ts";
import type { Auth } from "../../upstream/auth.ts";

/** The newest first, and the one that made the run last. None once the run has ended. */
export function storedCredentials({ credential, spares }: StoredRun, records: Records): Credential[] {
  if (!credential) return [];
  return [...(spares ? records.open("spares", spares) : []), records.open("credential", credential)];
}

/** The credentials that a run's user has shown. Nobody can tell which will last, so the run goes on with whichever works. */
export class Credentials {
  private leg = 0;
  private refusals = 0;
  private renewed = false;
  private sent = { credential: {}, headers: {} };

  /** `queue` is in the order in which to try them. */
  constructor(
    private readonly auth: Auth,
    private queue: Credential[],
  ) {}

  update(stored: Credential[]): void {
    const isIn = (list: Credential[], one: Credential) => list.some((other) => isDeepStrictEqual(one, other));
    const fresh = stored.filter((one) => !isIn(this.queue, one));
    this.queue = [...fresh, ...this.queue.filter((one) => isIn(stored, one))];
  }

  /** Each leg may try them all. */
  forLeg(leg: number): void {
    if (leg !== this.leg) Object.assign(this, { leg, refusals: 0, renewed: false });
  }

  async headers(): Promise<Record<string, string>> {
    const credential = this.queue[0] ?? {};
    this.sent = { credential, headers: await this.auth.headersFor(credential) };
    return this.sent.headers;
  }

  /** The upstream has refused the last. True if there is another that this leg has not tried. */
  refused(): boolean {
    const { credential, headers } = this.sent;
    if (!this.renewed && this.auth.refused(headers)) {
      this.renewed = true;
      return true;
    }
    this.queue = [...this.queue.filter((one) => one !== credential), credential];
    return ++this.refusals < this.queue.length;
  }
}
