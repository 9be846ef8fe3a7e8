/** The list of runs over all of a replica's stores, with counts of the runs that the list may leave out. */
import { unlessStoreIsAway } from "../../core/errors.ts";
import type { StoreRuntimes } from "../../runtime/readers/store-runtime.ts";
import { inListOrder } from "../../store/store.ts";
import { DEFAULT_UPSTREAM, PAGE_SIZE, type Query } from "./query.ts";
import type { HeldRow, RunList } from "./replies.ts";
import { countsOf, type RunPages, sum } from "./run-pages.ts";

export async function listRuns(runtimes: StoreRuntimes, stores: RunPages[], query: Query): Promise<RunList> {
  const parts = await Promise.all(stores.map((pages) => readStore(pages, query).catch(unlessStoreIsAway)));
  const known = parts.filter((part) => part !== undefined);
  const main = parts.at(-1);
  const listed = known.flatMap(({ listed }) => listed).sort(inListOrder);
  const page = listed.slice(0, PAGE_SIZE);
  const last = listed.length > PAGE_SIZE ? page.at(-1) : undefined;
  const driven = stores.flatMap((pages, at) => pages.driven(query, parts[at] !== undefined));
  const rows = [
    ...page.flatMap(({ row }) => row ?? []),
    ...(query.after || query.figure ? [] : driven.slice(0, PAGE_SIZE)),
  ];
  const runs = new Map(rows.map((row) => [row.id, row]));
  const answering = main ? stores : stores.slice(0, 1);
  const held = await Promise.all(query.held.filter((id) => !runs.has(id)).map((id) => rowIn(answering, id)));
  return {
    now: Date.now(),
    replica: runtimes.at(-1)?.replica.id,
    store: {
      kind: runtimes.length > 1 ? "Redis" : "in-process",
      up: main !== undefined && runtimes.every(({ replica }) => replica.lease.healthy),
    },
    upstreams: runtimes[0].config.upstreams.map(({ name }) => name ?? DEFAULT_UPSTREAM),
    replicas: main?.replicas ?? null,
    counts: main ? countsOf((state) => sum(known.map(({ counts }) => counts[state]))) : null,
    uncounted: {
      earlier: main?.earlier ?? 0,
      unsearchable: main?.unsearchable ?? 0,
      onlyHere: driven.length,
    },
    runs: [...runs.values()],
    held,
    next: last ? `${last.until}-${last.id}` : null,
  };
}

export async function rowIn(stores: RunPages[], id: string): Promise<HeldRow> {
  for (const pages of stores) {
    const row = await pages.row(id).catch(unlessStoreIsAway);
    if (row) return row;
  }
  return { id };
}

/** Counts after reading the page, because reading it corrects stale index entries. */
async function readStore(pages: RunPages, query: Query) {
  const listed = await pages.page(query);
  const [totals, replicas] = await Promise.all([pages.totals(query), pages.replicas()]);
  return { listed, replicas, ...totals };
}
