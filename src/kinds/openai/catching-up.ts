/** Sends a client what it lacks of an output that the gateway has learnt whole, as the events that it missed. */
import { elements, member, patch, Raw, stringIn } from "../../json/text.ts";
import type { Json } from "../../log/format.ts";
import type { OpenItem, Output } from "../../log/output.ts";
import { ANNOTATION_ADDED, ITEM_ADDED, ITEM_DONE, TEXT_DELTA } from "../../responses/events.ts";
import { emptied, leftIncomplete, type Text, textsOf } from "./parts.ts";
import type { Showing } from "./showing.ts";

export class CatchingUp {
  constructor(
    private readonly output: Output,
    private readonly show: Showing,
  ) {}

  /** With `voidsRest`, an open item that these do not continue is closed as incomplete. */
  with(items: Json[], voidsRest: boolean): void {
    const { open, finished } = this.output;
    const had = new Map<string, number>();
    for (const key of [...finished.values()].map(keyOf)) had.set(key, (had.get(key) ?? 0) + 1);
    const lacking = items.filter((item) => {
      const [key, status] = [keyOf(item), member(item, "status")];
      const times = had.get(key) ?? 0;
      had.set(key, times - 1);
      return times <= 0 && !(voidsRest && status === '"in_progress"');
    });
    const rest = new Set(open.values());
    const begun = lacking.map((item) => {
      const start = [...rest].find((one) => continues(item, one));
      if (start) rest.delete(start);
      return start;
    });
    for (const item of voidsRest ? rest : [])
      this.show.own(item.index, { type: ITEM_DONE, item: new Raw(leftIncomplete(item)) });
    for (const [at, item] of lacking.entries()) this.finish(item, begun[at] ?? this.announce(item));
  }

  private announce(item: Json): OpenItem {
    const place = this.output.count;
    this.show.own(place, { type: ITEM_ADDED, item: new Raw(emptied(item)) });
    return this.output.open.get(place) as OpenItem;
  }

  /** An item that a failure cut short gets its text, and nothing that would call it whole. */
  private finish(item: Json, open: OpenItem): void {
    const cutShort = member(item, "status") === '"in_progress"';
    const texts = textsOf(item);
    for (const text of texts) this.finishText(text, open, cutShort && text === texts.at(-1), item);
    if (!cutShort) this.show.own(open.index, { type: ITEM_DONE, item: new Raw(item) });
  }

  private finishText(
    { part, holder, address, partStem, stem, field, text }: Text,
    open: OpenItem,
    cutShort: boolean,
    item: Json,
  ): void {
    const send = (type: string, members: Record<string, unknown>) =>
      this.show.own(open.index, { type, item_id: open.id, ...address, ...members });
    const { stage, text: had = "" } = open.parts[part] ?? {};
    const annotations = elements(member(holder, "annotations"));
    const logprobs = `${stem}.delta` === TEXT_DELTA ? { logprobs: [] } : {};
    // A sparse stream has no events of parts.
    const framed = open.announced !== undefined;
    if (partStem && framed && !stage) {
      const empty = patch(holder, {
        ...(stem && { [field]: "" }),
        ...(annotations.length > 0 && { annotations: [] }),
      });
      send(`${partStem}.added`, { part: new Raw(empty) });
    }
    const textIsOpen = stem && (stage ?? "added") === "added";
    if (textIsOpen && text.length > had.length)
      send(`${stem}.delta`, { delta: text.slice(had.length), ...logprobs });
    if (cutShort || !framed) return;
    if (textIsOpen) {
      for (let at = this.show.annotationsOf(open.index, part); at < annotations.length; at++) {
        send(ANNOTATION_ADDED, { annotation_index: at, annotation: new Raw(annotations[at] as Json) });
      }
      send(`${stem}.done`, { name: stringIn(member(item, "name")), [field]: text, ...logprobs });
    }
    if (partStem && stage !== "done") send(`${partStem}.done`, { part: new Raw(holder) });
  }
}

/** Without an id, an item is known by all that it says. */
function keyOf(item: Json): string {
  return stringIn(member(item, "id")) ?? JSON.stringify(JSON.parse(item));
}

function continues(item: Json, { id, parts }: OpenItem): boolean {
  const texts = new Map(textsOf(item).map(({ part, text }) => [part, text]));
  return (
    stringIn(member(item, "id")) === id &&
    parts.every(({ text }, part) => (texts.get(part) ?? "").startsWith(text))
  );
}
