/** One run's report, from wherever it is truest. Looking does not count as reading the run. */
import { GatewayError, hasCode } from "../errors.ts";
import type { Report } from "../log/format.ts";
import { reportOf } from "../log/report.ts";
import { withOpenGap } from "../log/spans.ts";
import type { Home } from "../readers/home.ts";
import { isRunId } from "../run/id.ts";
import { readReport } from "../store/outlines.ts";
import { Records } from "../store/records.ts";
import { NOBODY, type StoredRun } from "../store/store.ts";
import { adviceFor } from "./advice.ts";

/** `report`: the run itself has been erased. `driver`: the store is away or has lost it. */
type Found = Report & { source: "log" | "report" | "driver" };

const NO_SUCH_RUN = new GatewayError({
  code: "response_not_found",
  message:
    "No run has this id here. It has expired, was deleted, or lives in another store or another replica's memory.",
});

export async function detailOf(homes: Home[], id: string) {
  for (const home of isRunId(id) ? homes : []) {
    const found = await findOn(home, id);
    if (found) return { now: Date.now(), ...found, advice: adviceFor(found) };
  }
  throw NO_SUCH_RUN;
}

async function findOn(home: Home, id: string): Promise<Found | undefined> {
  const { member, drivers, keyring } = home;
  const driver = drivers.get(id);
  const driven = (): Found | undefined =>
    driver && { ...reportOf(driver.run.spec, driver.run.state, member.id), source: "driver" };
  if (driver?.ownership === "without_store") return driven();
  try {
    const stored = await member.store.runs.inspect(id);
    if (stored) return { ...(await fromLog(home, id, stored)), source: "log" };
    const report = await readReport(member.store.runs, keyring, id);
    return report ? { ...report, source: "report" } : driven();
  } catch (error) {
    if (driver && hasCode(error, "store_unavailable")) return driven();
    throw error;
  }
}

async function fromLog(
  { member, keyring, replays, config }: Home,
  id: string,
  stored: StoredRun,
): Promise<Report> {
  const records = new Records(keyring, id);
  const { spec } = records.open("header", stored.header);
  const { replica } = stored.fence;
  const report = await replays.read(spec, stored, ({ state }) => reportOf(spec, state, replica));
  if (report.endedAt !== undefined) return report;
  const { leaseLeft } = await member.store.roster.presence(replica);
  if (leaseLeft !== undefined && leaseLeft > 0) return report;
  const silentFor =
    replica === NOBODY || leaseLeft === undefined ? stored.unreadFor : config.lease - leaseLeft;
  return { ...report, spans: withOpenGap(report.spans, Date.now() - silentFor) };
}
