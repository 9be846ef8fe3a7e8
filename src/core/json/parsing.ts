/** Parsing a long request in steps, so that its caller can let other work in between. */
import type { Outline } from "./outline.ts";
import type { Span } from "./text.ts";
import { asObject, type JsonObject } from "./value.ts";

/** Parsing this many bytes takes a few milliseconds. */
export const PARSED_AT_ONCE = 512 * 1024;

const OPENING_BRACKET = 0x5b;

/**
 * A list of which only some fields of each item are kept. It is read as Latin-1, which is many times as quick as
 * UTF-8. Its JSON is then just as valid, but of its strings only the ASCII ones can be relied on.
 */
export interface Skimming {
  list: string;
  fields: string[];
}

/**
 * Returns what `parseObject` would, except for a skimmed list. A long request is mostly its history, so each
 * top-level list is parsed in steps, from one of the outline's cuts to the next.
 */
export function* parsingObject(
  bytes: Buffer,
  { members, cuts }: Outline,
  skimming?: Skimming,
): Generator<void, JsonObject | undefined> {
  if (!members) return undefined;
  const parsed: [string, unknown][] = [];
  try {
    for (const [key, span] of members) {
      const value =
        bytes[span.start] === OPENING_BRACKET
          ? yield* parsingList(bytes, span, cuts, key === skimming?.list ? skimming.fields : undefined)
          : JSON.parse(bytes.toString("utf8", span.start, span.end));
      parsed.push([key, value]);
    }
  } catch {
    return undefined;
  }
  return Object.fromEntries(parsed);
}

/** Every byte is parsed, so this throws for just the lists that `JSON.parse` would. */
function* parsingList(
  bytes: Buffer,
  { start, end }: Span,
  cuts: number[],
  fields: string[] | undefined,
): Generator<void, unknown[]> {
  const list: unknown[] = [];
  let from = start;
  for (const to of [...cuts.filter((cut) => cut > start && cut < end), end]) {
    if (Math.floor(to / PARSED_AT_ONCE) > Math.floor(from / PARSED_AT_ONCE)) yield;
    // A zero stands in for the items on the other side of a cut.
    const [before, after] = [from > start ? "[0" : "", to < end ? ",0]" : ""];
    const items: unknown[] = JSON.parse(
      before + bytes.toString(fields ? "latin1" : "utf8", from, to) + after,
    );
    for (const item of items.slice(before ? 1 : 0, after ? -1 : undefined))
      list.push(fields ? skimmed(item, fields) : item);
    from = to;
  }
  return list;
}

function skimmed(item: unknown, fields: string[]): JsonObject {
  const kept: JsonObject = {};
  for (const field of fields) kept[field] = asObject(item)?.[field];
  return kept;
}
