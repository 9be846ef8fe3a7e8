/** What an operator may know of runs: when and where things happened, and none of what was said. */
import { LRUCache } from "lru-cache";
import { GatewayError, hasCode, unlessStoreIsAway } from "../errors.ts";
import type { RunSpec, Summary } from "../log/format.ts";
import type { Home } from "../readers/home.ts";
import { NOT_FOUND, type RunHandle } from "../readers/run-handle.ts";
import { Records } from "../store/records.ts";
import { NOBODY, RECENT_RUNS, type StoredRun } from "../store/store.ts";

type Standing = Omit<Summary, "bytes" | "epoch">;

/** The page reads each of these every second. */
const LIVE_RUNS_SHOWN = 200;

export class Overview {
  /** For runs that have no summary: those of format 1, whose whole log is not worth reading at every poll. */
  private readonly replayed = new LRUCache<string, Standing>({ max: 4 * RECENT_RUNS });

  constructor(private readonly homes: Home[]) {}

  async list() {
    const parts = await Promise.all(this.homes.map((home) => this.listOn(home).catch(unlessStoreIsAway)));
    const main = parts.at(-1);
    const runs = parts.flatMap((part) => part?.runs ?? []);
    runs.sort(
      (a, b) =>
        Number(b.endedAt === undefined) - Number(a.endedAt === undefined) || b.createdAt - a.createdAt,
    );
    return {
      now: Date.now(),
      store: {
        kind: this.homes.length > 1 ? "Redis" : "in-process",
        up: main !== undefined && this.homes.every(({ member }) => member.lease.healthy),
      },
      replicas: main?.replicas ?? [],
      runs,
    };
  }

  async detail({ home, header: { spec } }: RunHandle) {
    const stored = await home.member.store.runs.inspect(spec.id);
    if (!stored) throw NOT_FOUND;
    const standing = await this.standingOf(home, spec, stored);
    const { legs, marks } = await home.replays.read(spec, stored, ({ state }) => state.timeline);
    return { now: Date.now(), ...describe(spec, standing, stored), legs, marks };
  }

  private async listOn(home: Home) {
    const { roster } = home.member.store;
    const memberOf = async (id: string) => ({
      id,
      alive: (await roster.leaseEnd(id)) !== undefined,
      runs: await roster.runsOf(id),
    });
    const [members, recent] = await Promise.all([
      roster.replicas().then((ids) => Promise.all(ids.map(memberOf))),
      roster.recent(),
    ]);
    const live = members.flatMap(({ runs }) => runs.slice(0, Math.ceil(LIVE_RUNS_SHOWN / members.length)));
    const runs = await Promise.all([...new Set([...live, ...recent])].map((id) => this.rowOf(home, id)));
    return {
      replicas: members
        .filter(({ id }) => id !== NOBODY)
        .map((member) => ({ ...member, runs: member.runs.length })),
      runs: runs.filter((run) => run !== undefined),
    };
  }

  private async rowOf(home: Home, id: string) {
    const stored = await home.member.store.runs.inspect(id);
    if (!stored) return undefined;
    try {
      const { spec } = new Records(home.keyring, id).open("header", stored.header);
      return describe(spec, await this.standingOf(home, spec, stored), stored);
    } catch (error) {
      if (!(error instanceof GatewayError) || hasCode(error, "store_unavailable")) throw error;
      // Sealed with a secret that this replica lacks. The rest of the list is still worth showing.
      return undefined;
    }
  }

  private async standingOf({ keyring, replays }: Home, spec: RunSpec, stored: StoredRun): Promise<Standing> {
    if (stored.summary) return new Records(keyring, spec.id).open("summary", stored.summary);
    const key = `${spec.id} ${stored.length}`;
    const standing =
      this.replayed.get(key) ?? (await replays.read(spec, stored, ({ state }) => state.summary(spec)));
    this.replayed.set(key, standing);
    return standing;
  }
}

function describe(spec: RunSpec, { status, reason, endedAt, counts }: Standing, { fence }: StoredRun) {
  const { id, upstream, model: endpoint, background, createdAt } = spec;
  return {
    id,
    upstream,
    endpoint,
    background,
    status,
    reason,
    createdAt,
    endedAt,
    replica: fence.replica,
    counts,
  };
}
