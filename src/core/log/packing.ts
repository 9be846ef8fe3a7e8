/**
 * Facts as they are stored, with each text in them once.
 *
 * - Deltas in a row that are alike are stored as their values alone.
 * - Where an event or an item repeats a text that the state already has, such as all of a message's
 *   deltas, it has a reference in its place: the text's key between two U+0003, which no valid JSON has.
 *
 * So a fact is packed and unpacked against the state as it was just before that fact.
 */
import { lengthOf } from "../json/slices.ts";
import type { Delta, Deltas, Fact, Json, StoredFact } from "./format.ts";
import type { RunState } from "./state.ts";

const MARK = "\u0003";
const SHORTEST_REPEAT = 64;
/** Each part costs a search through the item, so a limit keeps packing linear in the item's length. */
const PARTS_SEARCHED = 8;

/** The facts of one write, and about how long their JSON is. */
export interface Packed {
  facts: StoredFact[];
  size: number;
}

export class Packer {
  /** About how long the write is so far. */
  size = 0;
  private facts: StoredFact[] = [];
  private deltas?: { like: Deltas["like"]; values: string[] };
  private last?: Delta;

  constructor(private readonly state: RunState) {}

  /** Needs the state as it is before the fact. Nothing is kept until the result is given to `add`. */
  pack(fact: Fact): Fact {
    return fact.type === "delta" ? fact : withTexts(fact, (json) => this.shorten(json, fact));
  }

  add(packed: Fact): void {
    if (packed.type === "delta") {
      this.addDelta(packed);
      return;
    }
    this.endDeltas();
    this.facts.push(packed);
    this.size += lengthOf(packed);
  }

  /** The facts since the last call. */
  take(): Packed {
    this.endDeltas();
    const { facts, size } = this;
    this.facts = [];
    this.size = 0;
    return { facts, size };
  }

  private addDelta(delta: Delta): void {
    const { item, part, form, apart, values } = delta;
    const { last } = this;
    const differs = last?.item !== item || last.part !== part || last.form !== form || last.apart !== apart;
    if (differs || !this.deltas) {
      this.endDeltas();
      this.deltas = { like: differs ? { item, part, form, apart } : undefined, values: [] };
      this.size += lengthOf(this.deltas);
      this.last = delta;
    }
    for (const value of values) {
      this.deltas.values.push(value);
      this.size += value.length + "0,".length;
    }
  }

  private endDeltas(): void {
    if (!this.deltas) return;
    const { like, values } = this.deltas;
    const each = (this.last as Delta).values;
    const texts = each.map((_, position) => values.filter((_, at) => at % each.length === position).join(""));
    this.facts.push({ type: "deltas", like, texts, lengths: values.map(({ length }) => length) });
    // An array this old is only freed by a full garbage collection. Emptying it frees its values sooner.
    values.length = 0;
    this.deltas = undefined;
  }

  private shorten(json: Json, fact: Fact): string {
    let short = json;
    for (const [key, known] of knownTexts(this.state, fact, json.length)) {
      const at = short.indexOf(known);
      if (at >= 0) short = short.slice(0, at) + MARK + key + MARK + short.slice(at + known.length);
    }
    return short;
  }
}

export class Unpacker {
  private like?: Deltas["like"];

  constructor(private readonly state: RunState) {}

  /** Each fact must have been applied to the state before the next is asked for. */
  *facts(write: StoredFact[]): Generator<Fact> {
    for (const stored of write) {
      if (stored.type !== "deltas") {
        yield withTexts(stored, (short) => this.restore(short, stored));
        continue;
      }
      this.like = stored.like ?? this.like;
      const { item, part, form, apart } = this.like as Delta;
      for (const values of valuesIn(stored)) yield { type: "delta", item, part, form, apart, values };
    }
  }

  private restore(short: string, fact: Fact): Json {
    if (!short.includes(MARK)) return short;
    const known = new Map(knownTexts(this.state, fact, Infinity));
    return short
      .split(MARK)
      .map((piece, at) => (at % 2 === 0 ? piece : known.get(piece)))
      .join("");
  }
}

function* valuesIn({ texts, lengths }: Deltas): Generator<string[]> {
  const ends = texts.map(() => 0);
  for (let at = 0; at < lengths.length; at += texts.length) {
    yield texts.map((text, position) => {
      const start = ends[position] as number;
      ends[position] = start + (lengths[at + position] as number);
      return text.slice(start, ends[position]);
    });
  }
}

/** Applies `changed` to each of the fact's texts that may hold references. */
function withTexts(fact: Fact, changed: (text: string) => string): Fact {
  if (fact.type === "detail" || fact.type === "response_closed")
    return { ...fact, event: changed(fact.event) };
  if (fact.type !== "item_finished") return fact;
  return { ...fact, text: changed(fact.text), event: fact.event && changed(fact.event) };
}

/** The texts that a fact may refer to, by key: its item's announcement and parts, and response fields. */
function knownTexts(state: RunState, fact: Fact, longest: number): [string, string][] {
  const worthIt = ({ length }: { length: number }) => length >= SHORTEST_REPEAT && length <= longest;
  const { parts = [], announced = "" } =
    state.output.open.get(("item" in fact ? fact.item : undefined) ?? -1) ?? {};
  return [
    ...[["", announced] as [string, string], ...state.fields].filter(([, text]) => worthIt(text)),
    ...parts
      .slice(0, PARTS_SEARCHED)
      .flatMap((part, at): [string, string][] => (worthIt(part) ? [[String(at), `"${part.escaped}"`]] : [])),
  ];
}
