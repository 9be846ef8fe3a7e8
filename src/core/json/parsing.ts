/** Parsing a long request in steps, so that its caller can let other work in between. */
import { memberSpans, pieces } from "./text.ts";
import { type JsonObject, parseObject } from "./value.ts";

/** Parsing this many characters takes a few milliseconds. */
export const PARSED_AT_ONCE = 512 * 1024;

/** Returns what `parseObject` would. A long request is mostly its history, so top-level lists are parsed in steps. */
export function* parsingObject(text: string, step = PARSED_AT_ONCE): Generator<void, JsonObject | undefined> {
  if (text.length <= step) return parseObject(text);
  try {
    const lists = [...memberSpans(text)]
      .filter(([, { start, end }]) => text[start] === "[" && end - start > step)
      .sort(([, a], [, b]) => a.start - b.start);
    const parsed: [string, unknown][] = [];
    let [rest, at] = ["", 0];
    for (const [key, { start, end }] of lists) {
      yield;
      parsed.push([key, yield* parsingList(text.slice(start, end), step)]);
      rest += `${text.slice(at, start)}[]`;
      at = end;
    }
    yield;
    const others = parseObject(rest + text.slice(at));
    return others && { ...others, ...Object.fromEntries(parsed) };
  } catch {
    return undefined;
  }
}

/** Every character is parsed, so this throws for just the texts that `JSON.parse` would. */
function* parsingList(text: string, step: number): Generator<void, unknown[]> {
  const list: unknown[] = [];
  let at = 0;
  // A later stretch begins with a comma, and so needs an element before it.
  const take = (stretch: string) => {
    for (const value of at === 0 ? JSON.parse(stretch) : JSON.parse(`[0${stretch}`).slice(1))
      list.push(value);
  };
  for (const { end } of pieces(text)) {
    if (end - at < step) continue;
    yield;
    take(`${text.slice(at, end)}]`);
    at = end;
  }
  take(text.slice(at));
  return list;
}
