/** One run's report, from its log if possible. An operator's look does not reset the run's abandon timer. */
import { GatewayError, hasCode } from "../../core/errors.ts";
import type { Report } from "../../core/log/format.ts";
import { reportOf } from "../../core/log/report.ts";
import { withOpenGap } from "../../core/log/spans.ts";
import { isRunId } from "../../core/run/id.ts";
import type { StoreRuntime } from "../../runtime/readers/store-runtime.ts";
import { readReport } from "../../store/outlines.ts";
import { Records } from "../../store/records.ts";
import { NOBODY, type StoredRun } from "../../store/store.ts";
import { adviceFor } from "./advice.ts";
import type { RunDetail } from "./replies.ts";

type Found = Omit<RunDetail, "now" | "advice">;

const NO_SUCH_RUN = new GatewayError({
  code: "response_not_found",
  message:
    "No run has this id here. It has expired, was deleted, or lives in another store or another replica's memory.",
});

export async function detailOf(runtimes: StoreRuntime[], id: string): Promise<RunDetail> {
  for (const runtime of isRunId(id) ? runtimes : []) {
    const found = await findOn(runtime, id);
    if (found) return { now: Date.now(), ...found, advice: adviceFor(found) };
  }
  throw NO_SUCH_RUN;
}

async function findOn(runtime: StoreRuntime, id: string): Promise<Found | undefined> {
  const { replica, drivers, keyring } = runtime;
  const driver = drivers.get(id);
  const driven = (): Found | undefined =>
    driver && { ...reportOf(driver.run.spec, driver.run.state, replica.id), source: "driver" };
  if (driver?.ownership === "without_store") return driven();
  try {
    const stored = await replica.store.runs.inspect(id);
    if (stored) return { ...(await fromLog(runtime, id, stored)), source: "log" };
    const report = await readReport(replica.store.runs, keyring, id);
    return report ? { ...report, source: "report" } : driven();
  } catch (error) {
    if (driver && hasCode(error, "store_unavailable")) return driven();
    throw error;
  }
}

async function fromLog(runtime: StoreRuntime, id: string, stored: StoredRun): Promise<Report> {
  const { replica, keyring, replays, config } = runtime;
  const { spec } = new Records(keyring, id).open("header", stored.header);
  const { replica: owner } = stored.fence;
  const report = await replays.read(spec, stored, ({ state }) => reportOf(spec, state, owner));
  if (report.endedAt !== undefined) return report;
  const { leaseLeft } = await replica.store.roster.presence(owner);
  if (leaseLeft !== undefined && leaseLeft > 0) return report;
  const silentFor = owner === NOBODY || leaseLeft === undefined ? stored.unreadFor : config.lease - leaseLeft;
  return { ...report, spans: withOpenGap(report.spans, Date.now() - silentFor) };
}
