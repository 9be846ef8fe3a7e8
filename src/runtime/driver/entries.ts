/**
 * Makes entries of one driver's writes. Most writes are a few deltas, whose seal and key would take
 * more room than their text. So now and then, and at the run's end, one deflated entry replaces them.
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
  /** As text, since a delta's value is a slice that keeps a whole read alive. */
  private loose: Json[] = [];
  private looseLength = 0;
  private summary = "";

  constructor(private readonly records: Records) {}

  async next(index: number, { facts, size }: Packed, summary: Summary): Promise<Write> {
    const changed = this.ifChanged({ ...summary, bytes: summary.bytes - (summary.bytes % SIZE_STEP) });
    const { loose, records } = this;
    this.looseLength += size;
    if (summary.endedAt === undefined && this.looseLength < BUNDLE_LENGTH && loose.length < BUNDLE_WRITES) {
      loose.push(JSON.stringify(facts));
      return { index, summary: changed, entry: records.sealWrite(index, loose.at(-1) as Json), replaces: 0 };
    }
    this.loose = [];
    this.looseLength = 0;
    const entry = await records.sealEntry(index, facts, loose);
    return { index, summary: changed, entry, replaces: loose.length };
  }

  private ifChanged(summary: Summary): Buffer | undefined {
    const before = this.summary;
    this.summary = JSON.stringify(summary);
    return this.summary === before ? undefined : this.records.seal("summary", summary);
  }
}
