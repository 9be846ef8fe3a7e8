/** Reads how a run stands, without its log. */
import type { Report } from "../core/log/format.ts";
import { type Outline, outlineIn, outlineOf } from "../core/log/report.ts";
import { RunState } from "../core/log/state.ts";
import type { Keyring } from "./keyring.ts";
import { Records } from "./records.ts";
import type { RunStore, StoredRun } from "./store.ts";

export async function readReport(runs: RunStore, keyring: Keyring, id: string): Promise<Report | undefined> {
  const sealed = await runs.report(id);
  return sealed && new Records(keyring, id).open("report", sealed);
}

/** `stored` is what `inspect` gave. A run that has expired may have left a report. One of format 1 passes for new. */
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
  const standing = stored.summary ? records.open("summary", stored.summary) : new RunState().summary(spec);
  return outlineOf(spec, standing, stored.fence.replica);
}
