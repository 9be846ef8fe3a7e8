/**
 * Keeps the gateway from feeding an outage. A client that has been shown nothing can retry by itself,
 * so attempts on its behalf only multiply the load. One upstream's come out of one budget.
 */

const REQUESTS_PER_ATTEMPT = 5;
const AT_FIRST = 10;
/** Or a long calm would save up for a storm. */
const AT_MOST = 100;

export class AttemptBudget {
  /** Counted in requests, so that it stays a whole number. */
  private balance = AT_FIRST * REQUESTS_PER_ATTEMPT;

  countRequest(): void {
    this.add(1);
  }

  /** False if there is no attempt left. */
  spend(): boolean {
    if (this.balance < REQUESTS_PER_ATTEMPT) return false;
    this.balance -= REQUESTS_PER_ATTEMPT;
    return true;
  }

  /** For an attempt that ended whole. */
  refund(): void {
    this.add(REQUESTS_PER_ATTEMPT);
  }

  private add(requests: number): void {
    this.balance = Math.min(this.balance + requests, AT_MOST * REQUESTS_PER_ATTEMPT);
  }
}
