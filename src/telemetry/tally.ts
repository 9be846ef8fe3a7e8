/** This process's own counts for the operator page, in buckets of time. Unlike metrics, they cover a window. */

/** By name. A count never falls. */
export type Counts = Record<string, number>;

export interface Bucket {
  /** The same on every replica. */
  name: string;
  /** When the bucket leaves its window. */
  until: number;
  counts: Counts;
}

const MINUTE = 60_000;

/** A window is the bucket that is being filled, and as many before it as fit into `length`. */
const WINDOWS = {
  hour: { length: 60 * MINUTE, step: MINUTE },
  day: { length: 24 * 60 * MINUTE, step: 10 * MINUTE },
};

export type Window = keyof typeof WINDOWS;

/** When the window begins at this moment, and the names of its buckets. */
export function bucketsIn(window: Window, now: number): { since: number; names: string[] } {
  const { length, step } = WINDOWS[window];
  const since = now - (now % step) + step - length;
  return { since, names: Array.from({ length: length / step }, (_, at) => `${window}:${since + at * step}`) };
}

export function addCounts(total: Counts, more: Counts): Counts {
  for (const [name, count] of Object.entries(more)) if (count > 0) total[name] = (total[name] ?? 0) + count;
  return total;
}

export class Tally {
  onChange?: () => void;
  private readonly buckets = new Map<string, Bucket>();
  private readonly changed = new Set<Bucket>();

  add(at: number, counts: Counts): void {
    for (const [window, { length, step }] of Object.entries(WINDOWS)) {
      const start = at - (at % step);
      const name = `${window}:${start}`;
      const bucket = this.buckets.get(name) ?? this.open({ name, until: start + length, counts: {} }, at);
      addCounts(bucket.counts, counts);
      this.changed.add(bucket);
    }
    this.onChange?.();
  }

  read(names: string[]): Counts[] {
    return names.map((name) => this.buckets.get(name)?.counts ?? {});
  }

  /** The buckets that have changed since the last call. Give them to `putBack` if they could not be stored. */
  takeChanged(): Bucket[] {
    const changed = [...this.changed];
    this.changed.clear();
    return changed;
  }

  putBack(buckets: Bucket[]): void {
    for (const bucket of buckets) if (this.buckets.has(bucket.name)) this.changed.add(bucket);
    this.onChange?.();
  }

  private open(bucket: Bucket, now: number): Bucket {
    for (const old of this.buckets.values()) {
      if (old.until > now) continue;
      this.buckets.delete(old.name);
      this.changed.delete(old);
    }
    this.buckets.set(bucket.name, bucket);
    return bucket;
  }
}
