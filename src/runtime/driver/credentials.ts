import { isDeepStrictEqual } from "node:util";
import type { Credential } from "../../core/log/format.ts";
import type { Records } from "../../store/records.ts";
import type { StoredRun } from "../../store/store.ts";
import type { Auth } from "../../upstream/auth.ts";

/** The newest first. The last is the credential that created the run. Empty once the run has ended. */
export function storedCredentials({ credential, spares }: StoredRun, records: Records): Credential[] {
  if (!credential) return [];
  return [...(spares ? records.open("spares", spares) : []), records.open("credential", credential)];
}

/** The credentials that a run's user has presented. Any of them may expire, so the run uses whichever works. */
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

  /** Each new leg may try every credential again. */
  forLeg(leg: number): void {
    if (leg !== this.leg) Object.assign(this, { leg, refusals: 0, renewed: false });
  }

  async headers(): Promise<Record<string, string>> {
    const credential = this.queue[0] ?? {};
    this.sent = { credential, headers: await this.auth.headersFor(credential) };
    return this.sent.headers;
  }

  /** Call when the upstream has refused the last credential sent. True if this leg has another to try. */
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
