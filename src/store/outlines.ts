/** Reads a run's status without reading its log. */
import type { Report } from "../core/log/format.ts";
import type { ClientEnding } from "../core/log/outcome.ts";
import { type Outline, outlineIn, outlineOf } from "../core/log/report.ts";
import { isRequestId } from "../core/log/shapes.ts";
import { RunState } from "../core/log/state.ts";
import { clientEndingOf } from "../core/run/client-ending.ts";
import { deliveryOf } from "../core/run/delivery.ts";
import type { Keyring } from "./keyring.ts";
import { Records } from "./records.ts";
import type { RunStore, StoredRun } from "./store.ts";

export async function readReport(
  runs: RunStore,
  keyring: Keyring,
  id: string,
): Promise<(Report & ClientEnding) | undefined> {
  const [sealed, delivery] = await Promise.all([runs.report(id), runs.reportedDelivery(id)]);
  if (!sealed) return undefined;
  const report = new Records(keyring, id).open("report", sealed);
  return { ...report, ...clientEndingOf(report, delivery ? deliveryOf({ delivery }) : undefined) };
}

/** `stored` comes from `inspect`. An expired run may have left a report. A run of format 1 has no summary, so it looks new. */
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
  const status = stored.summary ? records.open("summary", stored.summary) : new RunState().summary(spec);
  return { ...outlineOf(spec, status, stored.fence.replica), ...clientEndingOf(status, deliveryOf(stored)) };
}

/** The upstream's ids under which the operator's index has a run that has ended. A report keeps only its legs' ids. */
export async function readUpstreamIds(
  runs: RunStore,
  keyring: Keyring,
  id: string,
  stored: StoredRun | undefined,
): Promise<string[]> {
  if (stored)
    return (stored.summary && new Records(keyring, id).open("summary", stored.summary).upstreamIds) ?? [];
  const legs = (await readReport(runs, keyring, id))?.legs ?? [];
  return legs
    .flatMap(({ requestId, responseId }) => [requestId ?? [], responseId ?? []].flat())
    .filter(isRequestId);
}
