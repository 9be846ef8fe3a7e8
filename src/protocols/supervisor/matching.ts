/**
 * Matches the items that a terminal response lists to the items that were streamed. The listed version is the
 * final one. It may be reworded, encrypted again or under another id, so matching takes several clues.
 */

import type { JsonObject } from "../../core/json/value.ts";
import { textOfMessage, typeOfItem, withoutFootnotes } from "../responses-format/events.ts";
import { Pairing } from "../responses-format/pairing.ts";

/** An item that has been streamed, in full or in part, under the upstream's id. */
export interface Streamed {
  index: number;
  value: JsonObject;
  open: boolean;
}

type Clue = (item: JsonObject, position: number) => string | undefined;

/** A key that identifies an item by its content, for when its id cannot be trusted. */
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
 * Maps listed items to their streamed items, using the most reliable clue first. `sparse`: the upstream reuses
 * message ids, and may list only the items that it never streamed.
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
