/**
 * Makes entries of one driver's writes. Most writes are a few deltas, whose seal and key would take
 * more room than their text. So now and then, and at the run's end, one deflated entry replaces them.
 */
import type { Json, Summary } from "../log/format.ts";
import type { Records } from "../store/records.ts";
import type { Write } from "../store/store.ts";

const BUNDLE_LENGTH = 64 * 1024;
const BUNDLE_WRITES = 256;
/** A summary is only stored again when it changes, so its size is kept coarse. */
const SIZE_STEP = 64 * 1024;

export class Entries {
  private loose: Json[] = [];
  private looseLength = 0;
  private summary = "";

  constructor(private readonly records: Records) {}

  async next(index: number, write: Json, summary: Summary): Promise<Write> {
    const sealed = {
      index,
      summary: this.ifChanged({ ...summary, bytes: summary.bytes - (summary.bytes % SIZE_STEP) }),
    };
    const { loose } = this;
    loose.push(write);
    this.looseLength += write.length;
    if (summary.endedAt === undefined && this.looseLength < BUNDLE_LENGTH && loose.length < BUNDLE_WRITES) {
      return { ...sealed, entry: this.records.sealWrite(index, write) };
    }
    this.loose = [];
    this.looseLength = 0;
    return { ...sealed, entry: await this.records.sealWrites(index, loose), replaces: loose.length - 1 };
  }

  private ifChanged(summary: Summary): Buffer | undefined {
    const before = this.summary;
    this.summary = JSON.stringify(summary);
    return this.summary === before ? undefined : this.records.seal("summary", summary);
  }
}
