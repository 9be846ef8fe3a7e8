/**
 * A terminal response lists its items again, and has the last word on them. Its version may be
 * reworded, sealed anew or under another id, so telling which item is which takes several clues.
 */
import type { JsonObject } from "../../core/json/value.ts";
import { textOfMessage, typeOfItem, withoutFootnotes } from "../responses-format/events.ts";

/** An item that the stream has told of, in whole or in part, under the upstream's id. */
export interface Streamed {
  index: number;
  value: JsonObject;
  open: boolean;
}

type Clue = (item: JsonObject, position: number) => string | undefined;

/** Enough of an item to know it again, where its id cannot be trusted. */
export function contentKeyOf(item: JsonObject): string {
  const type = typeOfItem(item);
  const identity =
    type === "message" ? withoutFootnotes(textOfMessage(item)).trim() : (item.call_id ?? item.id);
  return JSON.stringify([type, identity]);
}

const sameId: Clue = (item) =>
  item.id === undefined ? undefined : JSON.stringify([typeOfItem(item), item.id, item.call_id]);

const samePlace: Clue = (item, position) => `${typeOfItem(item)} ${position}`;

/** For reasoning and the like, which have nothing but an id to be known by. */
const sameType: Clue = (item) =>
  typeOfItem(item) === "message" || item.call_id !== undefined ? undefined : typeOfItem(item);

/**
 * For each item of the recap, the streamed item that it is, if any. The surest clue is used first.
 * `sparse`: the upstream repeats message ids, and its recap may hold only what it never streamed.
 */
export function matchListed(
  recap: JsonObject[],
  streamed: Streamed[],
  sparse: boolean,
): (Streamed | undefined)[] {
  const matches: (Streamed | undefined)[] = recap.map(() => undefined);
  const unmatched = new Map(
    streamed.toSorted((a, b) => a.index - b.index).map((item, position) => [item, position]),
  );
  const pair = (clue: Clue, eligible: (item: Streamed) => boolean = () => true) => {
    const candidates = new Map<string | undefined, Streamed[]>();
    for (const [item, position] of [...unmatched].reverse()) {
      const key = eligible(item) ? clue(item.value, position) : undefined;
      if (!candidates.get(key)?.push(item)) candidates.set(key, [item]);
    }
    candidates.delete(undefined);
    for (const [position, value] of recap.entries()) {
      matches[position] ??= candidates.get(clue(value, position))?.pop();
      unmatched.delete(matches[position] as Streamed);
    }
  };

  const listsAll = recap.length === streamed.length;
  const trusted = ({ value }: Streamed) => !sparse || typeOfItem(value) !== "message";
  pair(contentKeyOf);
  pair(sameId, (item) => listsAll || item.open || trusted(item));
  if (listsAll) pair(samePlace, trusted);
  pair(sameType);
  return matches;
}
