/**
 * Keeps the gateway's retries from making an outage worse. A client that has been shown nothing can retry by
 * itself, so retries on its behalf multiply the load. Each upstream has one budget for such retries, which
 * grows with the requests that clients send.
 */

const REQUESTS_PER_ATTEMPT = 5;
const INITIAL_ATTEMPTS = 10;
/** Without a cap, a long healthy period would save up enough attempts to flood the upstream in an outage. */
const MAX_ATTEMPTS = 100;

export class AttemptBudget {
  /** Counted in requests, so that it stays a whole number. */
  private balance = INITIAL_ATTEMPTS * REQUESTS_PER_ATTEMPT;

  countRequest(): void {
    this.add(1);
  }

  /** False if there is no attempt left. */
  spend(): boolean {
    if (this.balance < REQUESTS_PER_ATTEMPT) return false;
    this.balance -= REQUESTS_PER_ATTEMPT;
    return true;
  }

  /** Gives back an attempt that succeeded. */
  refund(): void {
    this.add(REQUESTS_PER_ATTEMPT);
  }

  private add(requests: number): void {
    this.balance = Math.min(this.balance + requests, MAX_ATTEMPTS * REQUESTS_PER_ATTEMPT);
  }
}
