/**
 * Turns one driver's writes into log entries. Most writes are a few deltas, whose seal and key take more
 * space than their text. So now and then, and at the run's end, one deflated entry replaces them.
 */
import type { Json, Summary } from "../../core/log/format.ts";
import type { Packed } from "../../core/log/packing.ts";
import type { Records } from "../../store/records.ts";
import type { Write } from "../../store/store.ts";

const BUNDLE_LENGTH = 64 * 1024;
const BUNDLE_WRITES = 256;
/** A summary is only stored again when it changes, so its size is kept coarse. */
const SIZE_STEP = 64 * 1024;

export class Entries {
  /** The writes since the last deflated entry. As JSON, since a delta's slice would keep a whole read in memory. */
  private unbundled: Json[] = [];
  private unbundledLength = 0;
  private summary = "";
  private bytes?: number;

  constructor(private readonly records: Records) {}

  async next(index: number, { facts, size }: Packed, summary: Summary): Promise<Write> {
    const bytes = summary.bytes - (summary.bytes % SIZE_STEP);
    // Deltas change nothing in a summary but its size.
    const isSame = bytes === this.bytes && facts.every(({ type }) => type === "deltas");
    const changed = isSame ? undefined : this.ifChanged({ ...summary, bytes });
    this.bytes = bytes;
    const { unbundled, records } = this;
    this.unbundledLength += size;
    const isFull = this.unbundledLength >= BUNDLE_LENGTH || unbundled.length >= BUNDLE_WRITES;
    if (summary.endedAt === undefined && !isFull) {
      const json = JSON.stringify(facts);
      unbundled.push(json);
      return { index, summary: changed, entry: records.sealWrite(index, json), replaces: 0 };
    }
    this.unbundled = [];
    this.unbundledLength = 0;
    const entry = await records.sealEntry(index, facts, unbundled);
    return { index, summary: changed, entry, replaces: unbundled.length };
  }

  private ifChanged(summary: Summary): Buffer | undefined {
    const before = this.summary;
    this.summary = JSON.stringify(summary);
    return this.summary === before ? undefined : this.records.seal("summary", summary);
  }
}
