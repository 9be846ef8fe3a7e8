/**
 * Brings a leg's items in line with the response objects that list them. The listed version is the final one.
 * It may be reworded, encrypted again or under another id, so matching it takes several clues.
 */
import type { JsonObject } from "../../core/json/value.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import {
  hasText,
  type Item,
  textOfMessage,
  typeOfItem,
  withoutFootnotes,
} from "../responses-format/events.ts";
import { Pairing } from "../responses-format/pairing.ts";
import type { Calls } from "./calls.ts";
import { isContinuation } from "./checkpoint.ts";
import type { Finished, ItemEvents } from "./item-events.ts";

/** An item that has been streamed, in full or in part, under the upstream's id. */
interface Streamed {
  index: number;
  value: JsonObject;
  open: boolean;
}

export class ListedOutput {
  /** The items that were finished since the last response object. */
  private streamed: Streamed[] = [];
  /** The content keys of the items before those. A later response object may list them again. */
  private readonly earlier = new Set<string>();

  constructor(
    private readonly log: RunLog,
    private readonly itemEvents: ItemEvents,
    private readonly calls: Calls,
  ) {}

  /** Keeps only the fields that identify an item. The rest may be large, and the log has it. */
  noteFinished({ index, value: { type, id, call_id, content } }: Finished): void {
    this.streamed.push({ index, value: { type, id, call_id, content }, open: false });
  }

  /**
   * Revises the log's items to match `output`. An item that `output` leaves out, or lists without its text,
   * stays as it is. An item that the stream never finished is finished here, and passed to `record`.
   */
  apply(output: Item[], sparse: boolean, by: "recap" | "answer", record: (item: Finished) => void): void {
    const { itemEvents } = this;
    const { open, finished } = this.log.state.output;
    const items = output.filter(({ value }) => !isContinuation(value));
    const begun = items.length > 0 ? [...open.values()] : [];
    const unfinished = begun.map((item) => ({
      index: item.index,
      value: itemEvents.soFar(item).value,
      open: true,
    }));
    const values = items.map(({ value }) => value);
    const matches = matchListed(values, [...this.streamed, ...unfinished], sparse);
    const listed = items.flatMap((item) => {
      const match = matches.get(item.value);
      if (match ? hasText(match.value) && !hasText(item.value) : this.earlier.has(contentKeyOf(item.value)))
        return [];
      if (match) this.calls.rename(match.value, item.value);
      if (match && !match.open) return { item: match.index, text: item.text };
      const done = itemEvents.finishFromListing(item, match?.index, by);
      record(done);
      return { item: done.index, text: item.text };
    });

    // The listed order is kept too: an upstream may refuse a history in which reasoning follows its message.
    const places = listed.map(({ item }) => item).sort((a, b) => a - b);
    const versions = listed
      .map((version, position) => ({ ...version, place: places[position] as number }))
      .filter(({ item, place, text }) => item !== place || text !== finished.get(item));
    if (versions.length > 0) this.log.tell({ type: "items_revised", versions });
    for (const { value } of [...this.streamed, ...items]) this.earlier.add(contentKeyOf(value));
    this.streamed = [];
  }
}

type Clue = (item: JsonObject, position: number) => string | undefined;

/** A key that identifies an item by its content, for when its id cannot be trusted. */
function contentKeyOf(item: JsonObject): string {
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

/** `sparse`: the upstream reuses message ids, and may list only the items that it never streamed. */
function matchListed(listed: JsonObject[], streamed: Streamed[], sparse: boolean) {
  const inOrder = streamed.toSorted((a, b) => a.index - b.index);
  const positions = new Map(inOrder.map((item, position) => [item, position]));
  const pairing = new Pairing(listed, inOrder);
  const pair = (clue: Clue, eligible: (item: Streamed) => boolean = () => true) =>
    pairing.by(clue, (item) =>
      eligible(item) ? clue(item.value, positions.get(item) as number) : undefined,
    );

  const listsAll = listed.length === streamed.length;
  const trusted = ({ value }: Streamed) => !sparse || typeOfItem(value) !== "message";
  // The most reliable clue comes first.
  pair(contentKeyOf);
  pair(sameId, (item) => listsAll || item.open || trusted(item));
  if (listsAll) pair(samePlace, trusted);
  pair(sameType);
  return pairing.pairs;
}
