/** Finds a run by whatever an operator has pasted: an id of any sort, alone or inside a line of a log. */
import { GatewayError, hasCode } from "../../core/errors.ts";
import { isRequestId } from "../../core/log/shapes.ts";
import { shortIdOf } from "../../core/run/id.ts";
import { PROTOCOLS } from "../../protocols/protocols.ts";
import { upstreamIdsOf } from "../../runtime/driver/id-indexer.ts";
import type { StoreRuntime } from "../../runtime/readers/store-runtime.ts";
import { inListOrder } from "../../store/store.ts";
import { detailOf } from "./detail.ts";
import { rowIn } from "./overview.ts";
import { idIn } from "./page/run-id.ts";
import type { FoundRun, Row } from "./replies.ts";
import type { RunPages } from "./run-pages.ts";

/** How many runs with one id are named. */
const MOST_RUNS = 10;
/** How many words of a pasted text are looked up. */
const MOST_WORDS = 24;
/** Among other words, a shorter word is more likely a status or a count than an id. */
const SHORTEST_WORD = 6;

const NOT_INDEXED = new GatewayError({
  code: "response_not_found",
  message:
    "No run has this id here. Its request may have been passed through, which makes no run. Or the run has expired, was deleted, or is in another replica's memory.",
});

export async function searchFor(
  runtimes: StoreRuntime[],
  stores: RunPages[],
  text: string,
): Promise<FoundRun> {
  const words = wordsIn(text);
  const ownId = idIn(text) ?? words.flatMap(runsOfItem)[0];
  if (ownId) return detailOf(runtimes, ownId);
  let outage: unknown;
  const noteOutage = (error: unknown) => {
    if (!hasCode(error, "store_unavailable")) throw error;
    outage = error;
    return [];
  };
  for (const word of words) {
    const answering = outage ? stores.slice(0, 1) : stores;
    const indexed = await Promise.all(
      answering.map((pages) => pages.indexedUnder(word, MOST_RUNS + 1).catch(noteOutage)),
    );
    const driven = drivenUnder(runtimes, word);
    const all = new Set([
      ...driven,
      ...indexed
        .flat()
        .sort(inListOrder)
        .map(({ id }) => id),
    ]);
    const rows = await Promise.all([...all].slice(0, MOST_RUNS).map((id) => rowIn(answering, id)));
    // An entry of the index can outlast its run, for example if the run was evicted.
    const [newest, ...others] = rows.filter((row) => isRow(row) || driven.includes(row.id));
    if (!newest) continue;
    const sameId = others.length > 0 ? { runs: others.filter(isRow), more: all.size > MOST_RUNS } : undefined;
    return { ...(await detailOf(runtimes, newest.id)), sameId };
  }
  throw outage ?? NOT_INDEXED;
}

/** What might be an id in the text, the longest first. An id may hold punctuation, or stand next to some. */
function wordsIn(text: string): string[] {
  // A terminal may have wrapped the id.
  const whole = text.replace(/[\s"'`“”‘’…\u200b]/g, "").replace(/[,;]$/, "");
  const words = [/[\w.:=+/|-]+/g, /[\w-]+/g]
    .flatMap((shape) => text.match(shape) ?? [])
    .filter((word) => word.length >= SHORTEST_WORD && /[\d_-]|^[a-f]{8}$/i.test(word))
    .sort((a, b) => b.length - a.length);
  // If an upstream repeats an item's id within a run, the client sees the id with the leg's or the item's number added.
  const asUpstreamGave = words.map((word) => word.replace(/_(leg)?\d{1,4}$/, ""));
  return [...new Set([whole, ...words, ...asUpstreamGave])].filter(isRequestId).slice(0, MOST_WORDS);
}

/** An item's id that the gateway made holds its run's id, and needs no index. */
function runsOfItem(itemId: string): string[] {
  return Object.values(PROTOCOLS).flatMap((protocol) => protocol.runOfItem?.(itemId) ?? []);
}

/** A live run is only indexed after a while, and not at all while the store is away. Its own replica knows it at once. */
function drivenUnder(runtimes: StoreRuntime[], id: string): string[] {
  const sought = id.toLowerCase();
  return runtimes
    .flatMap(({ drivers }) => drivers.all())
    .filter((driver) =>
      [shortIdOf(driver.run.spec.id), ...upstreamIdsOf(driver)].some((one) => one.toLowerCase() === sought),
    )
    .sort((a, b) => b.run.spec.createdAt - a.run.spec.createdAt)
    .map(({ run }) => run.spec.id);
}

function isRow(row: { id: string }): row is Row {
  return "status" in row || "unreadable" in row;
}
