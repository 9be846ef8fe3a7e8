/** The times at which a run must act though nothing has happened. A successor sets its own. */

/** When several alarms are due, the first in this list goes first. */
const NAMES = [
  "timeout",
  "linger",
  "boundary",
  "grace",
  "place",
  "rest",
  "queue",
  "overdue",
  "quiet",
  "life",
] as const;
export type Alarm = (typeof NAMES)[number];

export class Alarms {
  private readonly times: Partial<Record<Alarm, number>> = {};
  private changed = false;

  /** Sets the alarm, unless it is set already. Without a time, clears it. */
  keep(alarm: Alarm, at: number | undefined): void {
    if ((this.times[alarm] === undefined) === (at === undefined)) return;
    this.times[alarm] = at;
    this.changed = true;
  }

  /** Clears the first alarm that is due. A timer may fire early, so the next time is always given out again. */
  takeDue(now: number): Alarm | undefined {
    const due = NAMES.find((alarm) => (this.times[alarm] ?? Infinity) <= now);
    if (due) this.times[due] = undefined;
    this.changed = true;
    return due;
  }

  /** The earliest time, if any has changed since the last call. */
  takeNext(): number | undefined {
    if (!this.changed) return undefined;
    this.changed = false;
    const next = NAMES.reduce(
      (earliest, alarm) => Math.min(earliest, this.times[alarm] ?? Infinity),
      Infinity,
    );
    return next === Infinity ? undefined : next;
  }
}
