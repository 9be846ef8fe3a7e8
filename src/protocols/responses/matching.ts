/**
 * Works out which items of a poll the client has had, in full or in part. Ids are not enough: some servers
 * give none, some give every item the same id, and some make new ids for the stored response. A call may get
 * another `call_id` when it ends, and a part may be stored at another index than it was streamed at.
 */

import { member, stringIn } from "../../core/json/text.ts";
import type { Json } from "../../core/log/format.ts";
import type { OpenItem, Output } from "../../core/log/output.ts";
import { Pairing } from "../responses-format/pairing.ts";
import { type Text, textAt, textsOf } from "./parts.ts";

interface ComparableItem {
  item: Json;
  id?: string;
  type: string;
  callId?: string;
  name?: string;
  incomplete: boolean;
  texts: Text[];
}

function comparable(item: Json): ComparableItem {
  const [id, type = "message", callId, name, status] = ["id", "type", "call_id", "name", "status"].map(
    (key) => stringIn(member(item, key)),
  );
  return { item, id, type, callId, name, incomplete: status === "incomplete", texts: textsOf(item) };
}

const textOf = ({ texts }: ComparableItem) => texts.map(({ text }) => text).join("");

const contentOf = (item: ComparableItem) => JSON.stringify([item.type, item.name, textOf(item)]);

/** The most reliable key comes first. Each key is tried on the items that are still unpaired. */
const KEYS: ((item: ComparableItem) => string | undefined)[] = [
  (item) => `${item.id} ${item.callId} ${contentOf(item)}`,
  ({ id, type, callId }) => id && `${id} ${type} ${callId}`,
  ({ type, callId }) => callId && `${type} ${callId}`,
  (item) => item.id && `${item.id} ${contentOf(item)}`,
  contentOf,
];

/** The listed items that are not among the finished ones. */
export function missingFrom(listed: Json[], output: Output): ComparableItem[] {
  const items = listed.map(comparable);
  // An item that was closed as incomplete must not match its second attempt, which may have the same id.
  const countsIncomplete = items.some(({ incomplete }) => incomplete);
  const finished = output.items().map(comparable);
  const candidates = finished.filter(({ incomplete }) => countsIncomplete || !incomplete);
  const pairing = new Pairing(items, candidates);
  for (const keyOf of KEYS) pairing.by(keyOf, keyOf);
  return items.filter((item) => !pairing.pairs.has(item));
}

/** The open items, leaving out unannounced deltas whose message has since been finished under another id. */
export function stillOpen({ open, finished }: Output): OpenItem[] {
  let next: ComparableItem | undefined;
  // Each delta may have had an id of its own, so several in a row can be pieces of the same message.
  return [...open.values()]
    .reverse()
    .filter(({ index, announced, parts }) => {
      const following = finished.get(index + 1);
      if (!open.has(index + 1)) next = following === undefined ? undefined : comparable(following);
      const message = announced === undefined && next?.type === "message" ? textOf(next) : undefined;
      return message === undefined || !parts.every(({ text }) => message.includes(text));
    })
    .reverse();
}

const announced = (start: OpenItem, key: string) => stringIn(member(start.announced, key));

/** Signs that a listed item is the same as an open item, the most reliable first. */
const CLUES: ((item: ComparableItem, start: OpenItem) => boolean)[] = [
  (item, start) => item.id === start.id && item.callId === (announced(start, "call_id") || item.callId),
  (item, start) => item.callId !== undefined && item.callId === announced(start, "call_id"),
  (item, start) => item.id === start.id,
  (item, start) => item.name === announced(start, "name"),
];

/** Maps each listed item that continues an open item to that open item. */
export function pairWithOpen(items: ComparableItem[], open: OpenItem[]): Map<ComparableItem, OpenItem> {
  const starts = new Map<ComparableItem, OpenItem>();
  const rest = new Set(open);
  for (const clue of CLUES) {
    for (const start of rest) {
      const continues = ({ type, texts }: ComparableItem) => type === start.type && asStreamed(texts, start);
      const item = items.find((one) => !starts.has(one) && clue(one, start) && continues(one));
      if (!item) continue;
      starts.set(item, start);
      rest.delete(start);
    }
  }
  return starts;
}

/** A finished item's texts under the part indexes that were streamed, or nothing if they do not continue those. */
export function asStreamed(texts: Text[], { parts }: OpenItem): Text[] | undefined {
  const begun = parts.flatMap(({ stage, length }, part) => (stage || length > 0 ? [part] : []));
  const fits = (placed: Text[]) => {
    const byPart = new Map(placed.map(({ part, text }) => [part, text]));
    return begun.every(
      (part) => byPart.get(part)?.startsWith(parts[part]?.text ?? "") ?? !parts[part]?.length,
    );
  };
  // An item has two lists of parts. In each, the parts that were streamed are taken for the first that are stored.
  const inOrder = [1, 0].flatMap((list) => {
    const used = begun.filter((part) => part % 2 === list);
    const afterLast = (used.at(-1) ?? list - 2) + 2;
    return texts
      .filter(({ part }) => part % 2 === list)
      .map((text, at) => textAt(text, used[at] ?? afterLast + 2 * (at - used.length)));
  });
  return [inOrder, texts].find(fits);
}
