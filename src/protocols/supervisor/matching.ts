/**
 * A terminal response lists its items again, and has the last word on them. Its version may be
 * reworded, sealed anew or under another id, so telling which item is which takes several clues.
 */

import type { JsonObject } from "../../core/json/value.ts";
import { textOfMessage, typeOfItem, withoutFootnotes } from "../responses-format/events.ts";
import { Pairing } from "../responses-format/pairing.ts";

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
  listed: JsonObject[],
  streamed: Streamed[],
  sparse: boolean,
): Map<JsonObject, Streamed> {
  const inOrder = streamed.toSorted((a, b) => a.index - b.index);
  const positions = new Map(inOrder.map((item, position) => [item, position]));
  const pairing = new Pairing(listed, inOrder);
  const pair = (clue: Clue, eligible: (item: Streamed) => boolean = () => true) =>
    pairing.by(clue, (item) =>
      eligible(item) ? clue(item.value, positions.get(item) as number) : undefined,
    );

  const listsAll = listed.length === streamed.length;
  const trusted = ({ value }: Streamed) => !sparse || typeOfItem(value) !== "message";
  pair(contentKeyOf);
  pair(sameId, (item) => listsAll || item.open || trusted(item));
  if (listsAll) pair(samePlace, trusted);
  pair(sameType);
  return pairing.pairs;
}
