/** What the store is told when a run ends. */
import type { Config } from "../../config/config.ts";
import { wasRefused } from "../../core/log/account.ts";
import type { Ending, Header, Json, Report, Summary } from "../../core/log/format.ts";
import { reportOf } from "../../core/log/report.ts";
import { accepting, fateOf } from "../../core/run/conversation.ts";
import { ASSUMED_DELIVERED } from "../../core/run/delivery.ts";
import { tagOf } from "../../core/run/id.ts";
import type { Run } from "../../core/run/run.ts";
import { type ClosePlan, closeRun } from "../../store/closing.ts";
import type { Records } from "../../store/records.ts";
import { type IndexUpdate, type KeptReport, supersedes, type Write } from "../../store/store.ts";
import type { Assignment } from "./assignment.ts";
import type { DriverParts } from "./parts.ts";

type Times = Pick<Config, "retention" | "abandonAfter">;

/** How long a run that is not to be stored waits for its client to fetch it. */
const UNDELIVERED_FOR = 600_000;

/** Time enough for every reader to see a refusal. */
const REFUSED_FOR = 30_000;

/** A copy with no ending would be run again, so a refused ending is retried while the operator mends the cause. */
const PATIENCE_IF_REFUSED = 3_600_000;

const NOTHING = Buffer.alloc(0);

export function retentionOf(header: Header, ending: Ending, { retention }: Times): number {
  if (wasRefused(ending)) return Math.min(REFUSED_FOR, retention);
  return header.ephemeral ? Math.min(UNDELIVERED_FOR, retention) : retention;
}

/** The operator page's report of a run whose log is deleted early, or has a gap. Any other is read from the log. */
export function keptReport(
  header: Header,
  ending: Ending,
  records: Records,
  { retention }: Times,
  report: () => Report,
  hasGap = false,
): KeptReport | undefined {
  if (!header.ephemeral && !wasRefused(ending) && !hasGap) return undefined;
  return { sealed: records.seal("report", report()), keepFor: retention };
}

export async function closePlanOf(
  run: Run,
  { header, records, fence }: Assignment,
  config: Times,
  hasGap = false,
): Promise<ClosePlan> {
  const ending = run.state.ending as Ending;
  const fate = fateOf(run.spec, ending, { began: run.state.began, unacceptable: run.unacceptable });
  const keepRunFor = retentionOf(header, ending, config);
  const { forks } = run.spec;
  const recordOf = () => {
    if (fate === "nothing" || fate === "withdraw") return NOTHING;
    // A fork's conversation is kept for its other turns, so a turn that is not to be stored must stay out of it.
    return forks && header.ephemeral
      ? undefined
      : records.sealTurn(run.legs.conversation?.record() ?? { output: [], unsettled: [] });
  };
  const turnResult = {
    history: fate === "nothing" ? "append" : fate,
    record: await recordOf(),
    // The conversation outlasts this run if it has a name or forks, or if an earlier turn becomes the newest.
    keepFor: header.named || forks || fate === "withdraw" ? config.retention : keepRunFor,
  };
  const reportOfRun = () => reportOf(run.spec, run.state, fence.replica);
  const report = keptReport(header, ending, records, config, reportOfRun, hasGap);
  return { keepRunFor, turnResult, report };
}

/** The last write of a run whose stored log is incomplete. It carries the whole response. */
export async function writeAfterGap(
  records: Records,
  index: number,
  ending: Ending,
  response: Json,
  summary: Summary,
): Promise<Write> {
  const entry = await records.sealEntry(index, [
    { type: "run_ended", ending: { ...ending, response, afterGap: true } },
  ]);
  const sealed = records.seal("summary", { ...summary, bytes: response.length, afterGap: true });
  return { index, entry, summary: sealed };
}

/**
 * Stores the ending of a run that finished in this process after the store lost track of it. The log is not
 * written back. If the store has a stale copy, that copy gets the ending, or it would block its conversation
 * and mislead its readers for ever. If there is no copy, the ending is kept in the in-process store.
 * Returns whether the store had a copy.
 */
export async function endWithoutStore(
  { replica, fallback }: DriverParts,
  { header, records, fence }: Assignment,
  closePlan: ClosePlan,
  writeAt: (index: number) => Promise<Write>,
  indexUpdate: () => IndexUpdate,
): Promise<boolean> {
  const { id, suppliesHistory } = header.spec;
  const { runs } = replica.store;
  for (;;) {
    const stored = await replica.retry(() => runs.inspect(id), Infinity, PATIENCE_IF_REFUSED);
    if (!stored) break;
    if (stored.ended || supersedes(stored.fence, fence)) return true;
    // Under the store's own fence, since the rollback may have undone this replica's claim.
    const write = await writeAt(stored.length);
    await replica.retry(() => closeRun(runs, id, stored, write, closePlan), Infinity, PATIENCE_IF_REFUSED);
  }
  if (!fallback) return false;
  const write = await writeAt(0);
  const revision = accepting(await fallback.runs.conversation(tagOf(id)), { id, steers: false });
  const position = { slot: revision.to.last, previousHead: revision.from?.head };
  const sealed = { header: records.seal("header", header), request: NOTHING, credential: NOTHING };
  await fallback.runs.create(
    { id, replica: replica.id, delivery: ASSUMED_DELIVERED, ...position, ...sealed },
    revision,
  );
  // This store lacks the earlier turns. Without a record, a later turn fails rather than gets half a history.
  const turnResult = { ...closePlan.turnResult, ...(suppliesHistory && { keepFor: 0 }) };
  const created = { ...position, fence: { replica: replica.id, epoch: 1 } };
  await closeRun(fallback.runs, id, created, write, { ...closePlan, turnResult });
  await fallback.catalog.refile(indexUpdate());
  return false;
}

/** Updates the indexes and wakes the next turn. Safe to miss: indexes may be stale, and a queued turn polls. */
export async function tidyUp(
  { replica, config }: DriverParts,
  header: Header,
  ending: Ending,
  indexUpdate: () => IndexUpdate,
): Promise<void> {
  const { store } = replica;
  const { id } = header.spec;
  const { key, keyed } = header.join;

  const wakeNextTurn = async () => {
    const front = (await store.runs.conversation(tagOf(id)))?.queue.find(({ forks }) => !forks)?.id;
    if (front !== undefined) await replica.poke(front);
  };
  const updateJoinKey = async () => {
    if (wasRefused(ending) || (!keyed && ending.status === "cancelled")) await store.joins.remove(key, id);
    else await store.joins.add(key, id, keyed ? retentionOf(header, ending, config) : config.abandonAfter);
  };
  // The run leaves this replica's list last, so that a successor would finish these updates.
  const delist = () => updateJoinKey().then(() => store.catalog.close(replica.id, indexUpdate()));
  await Promise.all([wakeNextTurn, delist].map((call) => replica.retry(call)));
}
