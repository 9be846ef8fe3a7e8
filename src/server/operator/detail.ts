/** One run's report, from its log if possible. An operator's look does not reset the run's abandon timer. */
import { GatewayError, hasCode } from "../../core/errors.ts";
import type { OtherTurn, Report } from "../../core/log/format.ts";
import type { ClientEnding } from "../../core/log/outcome.ts";
import { reportOf } from "../../core/log/report.ts";
import { withOpenGap } from "../../core/log/spans.ts";
import { clientEndingOf } from "../../core/run/client-ending.ts";
import { placeOf } from "../../core/run/conversation.ts";
import { deliveryOf } from "../../core/run/delivery.ts";
import { isRunId } from "../../core/run/id.ts";
import { PROTOCOL_NAMES, PROTOCOLS, type ProtocolName } from "../../protocols/protocols.ts";
import type { Driver } from "../../runtime/driver/driver.ts";
import type { StoreRuntime } from "../../runtime/readers/store-runtime.ts";
import { readReport } from "../../store/outlines.ts";
import { Records } from "../../store/records.ts";
import { NOBODY, type StoredRun } from "../../store/store.ts";
import { adviceFor } from "./advice.ts";
import type { RunDetail } from "./replies.ts";

type Found = Report & ClientEnding & Pick<RunDetail, "source"> & { ephemeral: boolean };

const NO_SUCH_RUN = new GatewayError({
  code: "response_not_found",
  message:
    "No run has this id here. It has expired, was deleted, or lives in another store or another replica's memory.",
});

export async function detailOf(runtimes: StoreRuntime[], id: string): Promise<RunDetail> {
  for (const runtime of isRunId(id) ? runtimes : []) {
    const found = await findOn(runtime, id);
    if (found) return described(found);
  }
  throw NO_SUCH_RUN;
}

function described({ ephemeral, ...found }: Found): RunDetail {
  const protocol = protocolNameOf(found);
  const { isModelApi = true, views = {} } = protocol ? PROTOCOLS[protocol] : {};
  const keepsSomeRuns = Object.values(views).some(({ retrievable }) => retrievable);
  const whyEphemeral = keepsSomeRuns ? "store_false" : "protocol";
  const erasedEarly = found.cause?.refused ? "refused" : ephemeral ? whyEphemeral : undefined;
  const run = { ...found, protocol, isModelApi, erasedEarly } as const;
  return { now: Date.now(), ...run, advice: adviceFor(run) };
}

/** A report of an earlier release names no view, but each kind of upstream then had only its own protocol. */
function protocolNameOf({ view, kind }: Report): ProtocolName | undefined {
  return PROTOCOL_NAMES.find((name) =>
    view ? view in PROTOCOLS[name].views : PROTOCOLS[name].ownKind === kind,
  );
}

async function findOn(runtime: StoreRuntime, id: string): Promise<Found | undefined> {
  const { replica, drivers, keyring } = runtime;
  const driver = drivers.get(id);
  const driven = (): Found | undefined => {
    if (!driver) return undefined;
    const report = fromDriver(driver, replica.id);
    const { ephemeral } = driver.assignment.header;
    return { ...report, ...clientEndingOf(report, undefined), source: "driver", ephemeral };
  };
  if (driver?.reporter) return { ...(driven() as Found), source: "report" };
  if (driver?.ownership === "without_store") return driven();
  try {
    const stored = await replica.store.runs.inspect(id);
    if (stored) return await fromStore(runtime, id, stored);
    const report = await readReport(replica.store.runs, keyring, id);
    return report ? { ...report, source: "report", ephemeral: true } : driven();
  } catch (error) {
    if (driver && hasCode(error, "store_unavailable")) return driven();
    throw error;
  }
}

function fromDriver({ run }: Driver, replica: string): Report {
  return reportOf(run.spec, run.state, replica, run.delay);
}

async function fromStore(runtime: StoreRuntime, id: string, stored: StoredRun): Promise<Found> {
  const { replica, keyring, replays, drivers } = runtime;
  const { spec, ephemeral } = new Records(keyring, id).open("header", stored.header);
  const { replica: owner } = stored.fence;
  const driver = drivers.get(id);
  // A store that is full can still be read, but its log lacks what the driver has done since.
  const report =
    driver?.live && owner === replica.id
      ? fromDriver(driver, owner)
      : await replays.read(spec, stored, ({ state }) => reportOf(spec, state, owner));
  const known = stored.ended
    ? await withLostPart(runtime, report)
    : { ...(await withSilence(runtime, report, stored)), turns: turnsNow(report, stored) };
  return { ...known, ...clientEndingOf(known, deliveryOf(stored)), source: "log", ephemeral };
}

/** If the store missed some of a run's writes, the run's driver left a report of the whole run. */
async function withLostPart({ replica, keyring }: StoreRuntime, report: Report): Promise<Report> {
  if (report.spans.length > 0) return report;
  return (await readReport(replica.store.runs, keyring, report.id)) ?? report;
}

/** Shows a gap if the live run's driver has no lease. */
async function withSilence(
  { replica, config }: StoreRuntime,
  report: Report,
  stored: StoredRun,
): Promise<Report> {
  if (report.endedAt !== undefined) return report;
  const { replica: owner } = stored.fence;
  const { leaseLeft } = await replica.store.roster.presence(owner);
  if (leaseLeft !== undefined && leaseLeft > 0) return report;
  const silentFor = owner === NOBODY || leaseLeft === undefined ? stored.unreadFor : config.lease - leaseLeft;
  return { ...report, spans: withOpenGap(report.spans, Date.now() - silentFor) };
}

/** The log names the turns that wait for a run only once the run has ended. Until then, its conversation does. */
function turnsNow({ id, turns = [] }: Report, { conversation }: StoredRun): OtherTurn[] {
  const { waitingTurns = [] } = placeOf(id, conversation);
  const unnamed = waitingTurns.filter((other) => !turns.some((turn) => turn.id === other));
  return [...turns, ...unnamed.map((other): OtherTurn => ({ id: other, is: "followed_by" }))];
}
