/**
 * Which items of a poll the client has had, whole or in part. An id alone does not tell: some servers
 * give none, some give every item the same, and some make new ones for the stored response.
 */
import { member, stringIn } from "../../json/text.ts";
import type { Json } from "../../log/format.ts";
import type { OpenItem, Output } from "../../log/output.ts";
import { textsOf } from "./parts.ts";

export interface Known {
  item: Json;
  id?: string;
  type: string;
  callId?: string;
  incomplete: boolean;
  texts: Map<number, string>;
}

export function known(item: Json): Known {
  const [id, type = "message", callId, status] = ["id", "type", "call_id", "status"].map((name) =>
    stringIn(member(item, name)),
  );
  const texts = new Map(textsOf(item).map(({ part, text }) => [part, text]));
  return { item, id, type, callId, incomplete: status === "incomplete", texts };
}

const gistOf = ({ type, callId, texts }: Known) => JSON.stringify([type, callId, ...texts.values()]);

/** The surest first. Each is tried on the items that those before it have left. */
const KEYS: ((item: Known) => string | undefined)[] = [
  (item) => `${item.id} ${gistOf(item)}`,
  ({ id, type, callId }) => id && `${id} ${type} ${callId}`,
  gistOf,
];

/** Those of `items` that are not among the finished ones. */
export function lackingOf(items: Known[], finished: Known[]): Known[] {
  const lacking = new Set(items);
  // An item that was voided says nothing about a second try, though that may have its id.
  const countsIncomplete = items.some(({ incomplete }) => incomplete);
  const unmatched = new Set(finished.filter(({ incomplete }) => countsIncomplete || !incomplete));
  for (const keyOf of KEYS) {
    const byKey = new Map<string | undefined, Known[]>();
    for (const item of [...unmatched].reverse()) {
      const key = keyOf(item);
      const alike = byKey.get(key) ?? [];
      alike.push(item);
      byKey.set(key, alike);
    }
    byKey.delete(undefined);
    for (const item of lacking) {
      const twin = byKey.get(keyOf(item))?.pop();
      if (!twin) continue;
      unmatched.delete(twin);
      lacking.delete(item);
    }
  }
  return [...lacking];
}

/** The open items, but for deltas that were never announced and whose message then came under another id. */
export function stillOpen({ open, finished }: Output): OpenItem[] {
  return [...open.values()].filter((start) => {
    const next = start.announced === undefined ? finished.get(start.index + 1) : undefined;
    return next === undefined || !isSameMessage(known(next), start);
  });
}

/** For each item that goes on with an open one, that one. */
export function startsOf(items: Known[], open: OpenItem[]): Map<Known, OpenItem> {
  const starts = new Map<Known, OpenItem>();
  const rest = new Set(open);
  for (const fits of [isSameItem, isSameMessage]) {
    for (const start of rest) {
      const item = items.find((one) => !starts.has(one) && fits(one, start));
      if (!item) continue;
      starts.set(item, start);
      rest.delete(start);
    }
  }
  return starts;
}

function isSameItem(item: Known, start: OpenItem): boolean {
  if (item.id !== start.id || item.type !== start.type) return false;
  const callId = stringIn(member(start.announced, "call_id"));
  return (!callId || callId === item.callId) && goesOn(item, start);
}

/** Only a message can stand under another id: the upstream must know a call or a reasoning by its own. */
function isSameMessage(item: Known, start: OpenItem): boolean {
  return item.type === "message" && start.type === "message" && goesOn(item, start);
}

function goesOn({ texts }: Known, { parts }: OpenItem): boolean {
  return parts.every(({ text }, part) => (texts.get(part) ?? "").startsWith(text));
}
