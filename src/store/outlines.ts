/** Reads how a run stands, without its log wherever that can be done. */
import type { Report } from "../log/format.ts";
import { type Outline, outlineIn, outlineOf } from "../log/report.ts";
import { RunState } from "../log/state.ts";
import type { Keyring } from "./keyring.ts";
import { Records } from "./records.ts";
import { Replay } from "./replay.ts";
import type { RunStore, StoredRun } from "./store.ts";

export async function readReport(runs: RunStore, keyring: Keyring, id: string): Promise<Report | undefined> {
  const sealed = await runs.report(id);
  return sealed && new Records(keyring, id).open("report", sealed);
}

/** `stored` is what `inspect` gave. A run that has expired may have left a report. */
export async function readOutline(
  runs: RunStore,
  keyring: Keyring,
  id: string,
  stored: StoredRun | undefined,
): Promise<Outline | undefined> {
  if (!stored) {
    const report = await readReport(runs, keyring, id);
    return report && outlineIn(report);
  }
  const records = new Records(keyring, id);
  const { spec } = records.open("header", stored.header);
  if (stored.summary) return outlineOf(spec, records.open("summary", stored.summary), stored.fence.replica);
  // Format 1 has no summaries.
  const state =
    stored.length > 0 ? (await new Replay(spec, records).catchUp(runs)).playback.state : new RunState();
  return outlineOf(spec, state.summary(spec), stored.fence.replica);
}
