/** The runs of one store, a page at a time. A page costs the same however many runs are stored. */
import { LRUCache } from "lru-cache";
import { GatewayError, unlessStoreIsAway } from "../../core/errors.ts";
import type { Figure } from "../../core/log/format.ts";
import { type Outline, outlineOf, type RunStatus } from "../../core/log/report.ts";
import { handleOf } from "../../runtime/readers/run-handle.ts";
import type { StoreRuntime } from "../../runtime/readers/store-runtime.ts";
import {
  EVERY_RUN,
  figureList,
  listOf,
  removalFrom,
  STATES,
  type State,
  stateOf,
} from "../../store/lists.ts";
import { readOutline } from "../../store/outlines.ts";
import {
  type Bookmark,
  EARLIER_RUNS,
  inListOrder,
  NOBODY,
  type Presence,
  type StoredRun,
} from "../../store/store.ts";
import { DEFAULT_UPSTREAM, PAGE_SIZE, type Query } from "./query.ts";
import type { Counts, ReplicaRow, Row } from "./replies.ts";

export interface Listed extends Bookmark {
  /** The state of the list in which the run was found, which may be stale. */
  state?: State;
  row?: Row;
}

export class RunPages {
  /** Runs of format 1 have no summary. This cache avoids replaying their whole logs at every poll. */
  private readonly replayed = new LRUCache<string, RunStatus>({ max: 16 * PAGE_SIZE });

  constructor(private readonly runtime: StoreRuntime) {}

  /** Returns a page, plus one entry if another page follows. Corrects the stale index entries that it finds. */
  async page(query: Query): Promise<Listed[]> {
    if (query.figure) return this.ofFigure(query.figure, query);
    const listed = await this.read(query);
    const stale = listed.filter(
      ({ state, row }) => state && (!row || ("status" in row && stateOf(row) !== state)),
    );
    if (stale.length === 0) return listed;
    const { lists, replica } = this.runtime;
    const scopes = [EVERY_RUN, ...this.upstreamScopes({}), ...this.scopesOf(query)];
    await Promise.all(
      stale.map(({ id, row }) =>
        replica.store.catalog
          .refile(row && "status" in row ? lists.correctionOf(row) : removalFrom(id, scopes))
          .catch(unlessStoreIsAway),
      ),
    );
    return this.read(query);
  }

  async totals(query: Query) {
    const { catalog } = this.runtime.replica.store;
    const count = async (scopes: string[]) => {
      const counts = await catalog.count(
        STATES.flatMap((state) => scopes.map((scope) => listOf(state, scope))),
      );
      return countsOf((_, at) => sum(counts.slice(at * scopes.length, (at + 1) * scopes.length)));
    };
    const [counts, all, searchable, [earlier = 0]] = await Promise.all([
      count(this.scopesOf(query)),
      count([EVERY_RUN]),
      count(this.upstreamScopes({})),
      catalog.count([EARLIER_RUNS]),
    ]);
    return {
      counts,
      earlier,
      unsearchable: Math.max(0, sum(Object.values(all)) - sum(Object.values(searchable))),
    };
  }

  async replicas(): Promise<ReplicaRow[]> {
    const { roster } = this.runtime.replica.store;
    const ids = (await roster.replicas()).filter((id) => id !== NOBODY).sort();
    return Promise.all(ids.map(async (id) => replicaRowOf(id, await roster.presence(id))));
  }

  /** The runs that this replica drives, for when the store is away or has lost them. */
  driven({ status = "live", upstream, endpoint }: Query, onlyLost: boolean): Outline[] {
    const { drivers, replica } = this.runtime;
    return drivers
      .all()
      .filter(({ ownership, reporter }) => !onlyLost || (ownership === "without_store" && !reporter))
      .map(({ run: { spec, state } }) => outlineOf(spec, state.summary(spec), replica.id))
      .filter(
        (run) =>
          stateOf(run) === status &&
          [undefined, run.upstream ?? DEFAULT_UPSTREAM].includes(upstream) &&
          [undefined, run.endpoint].includes(endpoint),
      );
  }

  /** The runs that the index has under an id of the upstream's, or under a short id. */
  async indexedUnder(id: string, most: number): Promise<Bookmark[]> {
    const { lists, replica } = this.runtime;
    const found = await Promise.all(lists.hashesOf(id).map((hash) => replica.store.catalog.find(hash, most)));
    return found.flat();
  }

  async row(id: string): Promise<Row | undefined> {
    const { replica, keyring } = this.runtime;
    const stored = await replica.store.runs.inspect(id);
    try {
      if (stored?.length && !stored.summary) return await this.replay(id, stored);
      return await readOutline(replica.store.runs, keyring, id, stored);
    } catch (error) {
      if (!(error instanceof GatewayError) || error.code === "store_unavailable") throw error;
      return { id, unreadable: error.code };
    }
  }

  /** A list is sorted by its runs' ends, so the runs that ended too early are its last. */
  private async ofFigure(figure: Figure, { since = 0, after }: Query): Promise<Listed[]> {
    const [entries = []] = await this.runtime.replica.store.catalog.read(
      [figureList(figure)],
      PAGE_SIZE + 1,
      after,
    );
    const listed = await Promise.all(
      entries.map(async (entry) => ({ ...entry, row: await this.row(entry.id) })),
    );
    return listed.filter(({ row }) => !row || !("status" in row) || (row.endedAt ?? 0) >= since);
  }

  private async replay(id: string, stored: StoredRun): Promise<Outline> {
    const { spec } = handleOf(this.runtime, id, stored).header;
    const key = `${id} ${stored.length}`;
    const status =
      this.replayed.get(key) ??
      (await this.runtime.replays.read(spec, stored, ({ state }) => state.summary(spec)));
    this.replayed.set(key, status);
    return outlineOf(spec, status, stored.fence.replica);
  }

  private async read(query: Query): Promise<Listed[]> {
    const { status, after } = query;
    const sources =
      status === "earlier"
        ? [{ state: undefined, list: EARLIER_RUNS }]
        : (status ? [status] : STATES).flatMap((state) =>
            this.scopesOf(query).map((scope) => ({ state, list: listOf(state, scope) })),
          );
    const lists = sources.map(({ list }) => list);
    const pages = await this.runtime.replica.store.catalog.read(lists, PAGE_SIZE + 1, after);
    const entries = pages
      .flatMap((page, at) => page.map((entry) => ({ ...entry, state: sources[at]?.state })))
      .sort(inListOrder)
      .slice(0, PAGE_SIZE + 1);
    return Promise.all(entries.map(async (entry) => ({ ...entry, row: await this.row(entry.id) })));
  }

  private scopesOf(query: Query): string[] {
    return query.upstream === undefined && query.endpoint === undefined
      ? [EVERY_RUN]
      : this.upstreamScopes(query);
  }

  private upstreamScopes({ upstream, endpoint }: Pick<Query, "upstream" | "endpoint">): string[] {
    const { lists, config } = this.runtime;
    const names = upstream
      ? [upstream === DEFAULT_UPSTREAM ? undefined : upstream]
      : config.upstreams.map(({ name }) => name);
    return names.flatMap((name) => lists.scopesOf(name, endpoint));
  }
}

/** A run that was handed over stays on its former replica's list, so a draining replica gives its own count. */
function replicaRowOf(
  id: string,
  { leaseLeft, listed, drainingRuns, runsInMemory = 0 }: Presence,
): ReplicaRow {
  if (leaseLeft === undefined) return { id, alive: false, state: "stopped", runs: 0, runsInMemory: 0 };
  if (leaseLeft <= 0) return { id, alive: false, state: "lapsed", runs: listed, runsInMemory: 0 };
  const state = drainingRuns === undefined ? "serving" : "draining";
  return { id, alive: true, state, runs: drainingRuns ?? listed, runsInMemory };
}

export function countsOf(count: (state: State, position: number) => number): Counts {
  return Object.fromEntries(STATES.map((state, at) => [state, count(state, at)])) as Counts;
}

export function sum(numbers: number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}
