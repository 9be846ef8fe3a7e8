/**
 * Decides when deltas that must be stored before they are sent get their write. A write for each delta trebles the
 * CPU that a stream takes. A replica with few such deltas can afford that, and writes each at once. On a busy
 * replica they wait for the next beat, so that one write has several, and all runs' writes share a packet.
 */

/** The longest that a delta waits, in milliseconds. */
const BEAT = 50;
/** Up to this many writes in a beat are made at once. That is four streams of 50 tokens a second. */
const FEW = 10;

export class WriteBeat {
  private beat = 0;
  private inThisBeat = 0;
  private inLastBeat = 0;
  private readonly waiting = new Set<() => void>();
  private timer?: NodeJS.Timeout;

  /** Call whenever a run has such deltas to write. Calls `write` at once, or on the next beat. */
  whenDue(write: () => void): void {
    const now = Date.now();
    this.count(now);
    if (Math.max(this.inThisBeat, this.inLastBeat) <= FEW) {
      write();
      return;
    }
    this.waiting.add(write);
    this.timer ??= setTimeout(() => this.writeAll(), BEAT - (now % BEAT));
  }

  forget(write: () => void): void {
    this.waiting.delete(write);
  }

  private writeAll(): void {
    const due = [...this.waiting];
    this.waiting.clear();
    this.timer = undefined;
    for (const write of due) write();
  }

  private count(now: number): void {
    const beat = Math.floor(now / BEAT);
    if (beat !== this.beat) {
      this.inLastBeat = beat === this.beat + 1 ? this.inThisBeat : 0;
      this.inThisBeat = 0;
      this.beat = beat;
    }
    this.inThisBeat++;
  }
}
