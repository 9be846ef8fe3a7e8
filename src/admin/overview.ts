/** What an operator may know of runs: when and where things happened, and none of what was said. */
import { LRUCache } from "lru-cache";
import { type Replayed, replay } from "../driver/replay.ts";
import type { Replica } from "../driver/replica.ts";
import type { RunHandle } from "../driver/run-handle.ts";
import { unlessStoreIsAway } from "../errors.ts";
import { Ledger } from "../json/ledger.ts";
import { Run } from "../run/run.ts";
import type { RunSpec } from "../run/spec.ts";
import { NOBODY, RECENT_RUNS } from "../store/store.ts";

type Summary = ReturnType<typeof summarise>;

/** The page reads each of these every second. */
const LIVE_RUNS_SHOWN = 200;

export class Overview {
  /** The last entry of a finished run holds its whole answer, and is not worth reading twice. */
  private readonly finished = new LRUCache<string, Summary>({ max: 4 * RECENT_RUNS });
  /** For the runs being looked at, so that each poll reads only what is new. */
  private readonly logs = new LRUCache<string, Promise<Replayed>>({
    max: 4,
    ttl: 10_000,
    ttlAutopurge: true,
  });

  constructor(private readonly replicas: Replica[]) {}

  async list() {
    const parts = await Promise.all(
      this.replicas.map((replica) => this.listOn(replica).catch(unlessStoreIsAway)),
    );
    const main = parts.at(-1);
    const runs = parts.flatMap((part) => part?.runs ?? []);
    runs.sort(
      (a, b) =>
        Number(b.endedAt === undefined) - Number(a.endedAt === undefined) || b.createdAt - a.createdAt,
    );
    return {
      now: Date.now(),
      store: {
        kind: this.replicas.length > 1 ? "Redis" : "in-process",
        up: main !== undefined && this.replicas.every(({ lease }) => lease.healthy),
      },
      replicas: main?.replicas ?? [],
      runs,
    };
  }

  async detail({ replica, header, id }: RunHandle) {
    const read = (sofar?: Replayed) => replay(replica.store.runs, id, replica.recordsOf(id), sofar);
    const log = this.logs.get(id)?.then(read, () => read()) ?? read();
    this.logs.set(id, log);
    const run = new Run(header.spec, replica.services.config, (await log).ledger);
    const { legs, marks } = run.timeline;
    const owner = (await replica.store.runs.inspect(id))?.fence.replica;
    return {
      now: Date.now(),
      ...summarise(run, owner),
      legs: [...legs.values()],
      marks: [...marks.values()],
    };
  }

  private async listOn(replica: Replica) {
    const { roster } = replica.store;
    const describe = async (id: string) => ({
      id,
      alive: (await roster.leaseEnd(id)) !== undefined,
      runs: await roster.runsOf(id),
    });
    const [members, recent] = await Promise.all([
      roster.replicas().then((ids) => Promise.all(ids.map(describe))),
      roster.recent(),
    ]);
    const live = members.flatMap(({ runs }) => runs.slice(0, Math.ceil(LIVE_RUNS_SHOWN / members.length)));
    const runs = await Promise.all(
      [...new Set([...live, ...recent])].map((id) => this.summaryOf(replica, id)),
    );
    return {
      replicas: members
        .filter(({ id }) => id !== NOBODY)
        .map((member) => ({ ...member, runs: member.runs.length })),
      runs: runs.filter((run) => run !== undefined),
    };
  }

  private async summaryOf(replica: Replica, id: string): Promise<Summary | undefined> {
    const stored = await replica.store.runs.inspect(id);
    if (!stored || this.finished.has(id)) return stored && this.finished.get(id);
    const index = Math.max(0, stored.length - 1);
    const [last] = (await replica.store.runs.read(id, index))?.entries ?? [];
    const records = replica.recordsOf(id);
    const ledger = new Ledger();
    let spec: RunSpec;
    try {
      spec = records.open("header", stored.header).spec;
      if (last) ledger.apply(records.openEntry(index, last).changes);
    } catch {
      // Sealed with a secret that this replica lacks. The rest of the list is still worth showing.
      return undefined;
    }
    const summary = summarise(new Run(spec, replica.services.config, ledger), stored.fence.replica);
    if (stored.ended) this.finished.set(id, summary);
    return summary;
  }
}

function summarise({ spec, state, timeline }: Run, replica: string | undefined) {
  const { at: endedAt, status, reason } = state.end ?? {};
  return {
    id: spec.id,
    endpoint: spec.model,
    background: spec.background,
    status: status ?? (state.phase === "queued" && spec.queued ? "queued" : "running"),
    reason,
    createdAt: spec.createdAt,
    endedAt,
    replica,
    counts: timeline.counts,
  };
}
