/**
 * Reads a log of format 1. Its frames go to readers as they were stored. Its ledger becomes the facts
 * that would have led to the same state, so that a run in flight goes on in the present format.
 */
import { escaped, member, objectText, patch, Raw, stringIn } from "../../core/json/text.ts";
import type { Ending, Fact } from "../../core/log/format.ts";
import { PART_DONE } from "../../protocols/responses-format/events.ts";
import type { LegNotes, RunNotes } from "../../protocols/supervisor/notes.ts";
import { type Changes, Ledger, type LedgerItem } from "./ledger.ts";

/** The first line of an entry. The entry's frames follow it. */
interface Entry {
  cursor: number;
  opened: boolean;
  changes: Changes;
  ending?: Pick<Ending, "status" | "response" | "failure" | "opened" | "worked" | "relay">;
  afterGap?: true;
}

export class Format1Log {
  private readonly ledger = new Ledger();
  private ending?: Ending;

  add(text: string) {
    const cut = text.indexOf("\n");
    const { cursor, opened, changes, ending, afterGap } = JSON.parse(text.slice(0, cut)) as Entry;
    this.ledger.apply(changes);
    const { at = 0, reason } = changes.records.run.end ?? {};
    this.ending = ending && {
      ...ending,
      at,
      waiting: 0,
      afterGap,
      incompleteReason: ending.failure ? undefined : reason,
    };
    return { packed: text.slice(cut + 1), cursor, opened, ending: this.ending };
  }

  *facts(): Generator<Fact> {
    const { ledger, ending } = this;
    yield* this.timeline();
    yield* this.notes();
    if (ending) {
      yield { type: "run_ended", ending };
      return;
    }
    yield* this.output();
    yield* this.response();
    const { outbox, items, lifecycle } = ledger.records;
    const ids = [...ledger.table("ids").keys()];
    if (outbox.named) yield { type: "frames_named" };
    const cursor = outbox.next - 1;
    yield { type: "carried_over", cursor, requests: items.leg, ids, openings: lifecycle.sent };
  }

  private *timeline(): Generator<Fact> {
    const { ledger } = this;
    const { phase, began, opened, worked, stalls, retry, notBefore, steeredAt } = ledger.records.run;
    const resting: Fact = { type: "resting", until: notBefore, stalls, retry };
    if (began) yield { type: "run_began" };
    if (opened) yield { type: "stream_opened", waiting: 0 };
    if (worked) yield { type: "work_begun" };
    for (const mark of ledger.table("marks").values()) yield { type: "marked", ...mark };
    if (steeredAt === undefined) yield { type: "steer_lifted" };
    if (phase === "leg") yield resting;
    for (const { number, startedAt, replica, requestId, endedAt = 0, end } of ledger.table("legs").values()) {
      const hidden = ledger.table("hidden").get(number);
      yield { type: "leg_started", at: startedAt, replica };
      yield { type: "leg_noted", notes: { requestId } };
      if (hidden) yield { type: "field", of: "leg", name: "databricks_output", text: hidden };
      if (end) yield { type: "leg_ended", at: endedAt, end };
    }
    if (phase === "ready") yield resting;
  }

  private *notes(): Generator<Fact> {
    const { reading, steps, items, field, outbox } = this.ledger.records;
    const { sendsDone, seen } = reading;
    const run: RunNotes = {
      sendsDone,
      speaksResponses: reading.speaksResponses,
      namesFrames: outbox.named,
      highestStep: steps.highest,
      breakDue: items.breakDue,
      field: field.field,
      fieldSettled: field.settled,
      fieldRefusal: field.firstRefusal,
    };
    const leg: LegNotes = { last: seen.last, incomplete: seen.incomplete, foreign: seen.foreign };
    yield { type: "noted", scope: "run", notes: run };
    yield { type: "noted", scope: "leg", notes: leg };
  }

  private *output(): Generator<Fact> {
    const { ledger } = this;
    const { count, upstreamIndexes } = ledger.records.items;
    const { checkpoint, itemsAtCheckpoint = count, finishedItems } = ledger.records.reading.seen;
    const lines = [...ledger.table("history").values()];
    const finished = new Map(lines.flatMap(({ index, text, hidden }) => (hidden ? [] : [[index, text]])));
    const ofThisLeg = new Set([...finished.keys()].slice(finished.size - finishedItems));
    const asides = lines.filter(({ hidden }) => hidden);
    const indexed = upstreamIndexes || undefined;

    for (let item = 0; item <= count; item++) {
      for (const { index, text } of asides) if (index === item - 0.5) yield { type: "aside", text };
      if (checkpoint && item === itemsAtCheckpoint) yield { type: "checkpoint_reached", text: checkpoint };
      const [open, text] = [ledger.table("open").get(item), finished.get(item)];
      if (open) yield* this.openItem(item, open);
      else if (item < count) {
        const knownAs = stringIn(member(ledger.table("output").get(item), "id"));
        const itemType = stringIn(member(text, "type")) ?? "message";
        yield { type: "item_opened", item, itemType, indexed, knownAs };
        yield text === undefined
          ? { type: "item_cut", item, fate: "merge" }
          : { type: "item_finished", item, text, by: ofThisLeg.has(item) ? "recap" : "gateway" };
      }
    }
    for (const id of ledger.table("approved").keys()) {
      yield { type: "call", id, is: "approved" };
      yield { type: "call", id, is: "settled" };
    }
    for (const [id, step] of ledger.table("calls"))
      yield { type: "call", id, is: "made", round: step ?? undefined };
    for (const id of ledger.table("asked").keys()) yield { type: "call", id, is: "asked" };
  }

  private *openItem(item: number, open: LedgerItem): Generator<Fact> {
    const { type: itemType, id: knownAs, upstreamId: id, announced, step, parts } = open;
    const indexed = open.indexed || undefined;
    yield { type: "item_opened", item, itemType, id, indexed, fields: { step }, knownAs };
    if (announced) yield { type: "item_announced", item, text: patch(announced, { id }), event: "{}" };
    // A call's arguments have their text before they have a stage.
    for (let part = 0; part < Math.max(parts.length, Number(itemType === "function_call")); part++) {
      const stage = parts[part];
      yield { type: "delta", item, part, values: [escaped(this.ledger.texts.get(`${item}.${part}`) ?? "")] };
      if (stage && stage !== "none")
        yield { type: "detail", item, part, stage, event: objectText({ type: PART_DONE }) };
    }
  }

  private *response(): Generator<Fact> {
    const kept = this.ledger.table("kept");
    const [response, terminal] = [kept.get("response"), kept.get("terminal")];
    const { usage } = this.ledger.records.lifecycle;
    if (usage) yield { type: "usage", usage };
    for (const [name, text] of kept) {
      if (name !== "response" && name !== "terminal") yield { type: "field", of: "response", name, text };
    }
    if (response === undefined) return;
    const event = patch(terminal ?? '{"type":"response.created"}', { response: new Raw(response) });
    yield terminal ? { type: "response_closed", event } : { type: "response_opened", event, first: false };
  }
}
