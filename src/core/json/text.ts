/**
 * Editing JSON as text. Parsing and serialising again would turn 9007199254740993 into ...992 and
 * 1.0 into 1, so values that only pass through the gateway are cut out and pasted, never decoded.
 * Except for `parsedSize`, everything here expects valid JSON.
 */

/** Character codes. Setting the bit `SQUARE_TO_CURLY` turns `[` into `{` and `]` into `}`. */
const [QUOTE, OPENING, CLOSING, SQUARE_TO_CURLY] = [0x22, 0x7b, 0x7d, 0x20];
/** A tool's output is often JSON in a string, with a quote every few characters. The bound keeps the matcher's stack small. */
const WITHIN_STRING = /[^"\\]*(?:\\.[^"\\]*){0,4096}/sy;

/** JSON text that is pasted as it is, where any other value would be serialised. */
export class Raw {
  constructor(readonly text: string) {}
}

export interface Span {
  start: number;
  end: number;
}

export function rawArray(elements: readonly string[]): Raw {
  return new Raw(`[${listed(elements)}]`);
}

/** The text of each element of an array. Anything but an array has none. */
export function elements(json: string | undefined): string[] {
  if (!json?.trimStart().startsWith("[")) return [];
  return pieces(json).map(({ start, end }) => json.slice(start, end));
}

/** Where each member's value lies in an object. As in `JSON.parse`, the last of two equal keys wins. */
export function memberSpans(json: string): Map<string, Span> {
  const spans = new Map<string, Span>();
  if (!json.trimStart().startsWith("{")) return spans;
  let key: string | undefined;
  for (const span of pieces(json)) {
    if (key === undefined) {
      key = JSON.parse(json.slice(span.start, span.end)) as string;
    } else {
      spans.set(key, span);
      key = undefined;
    }
  }
  return spans;
}

/** Where the value lies that these keys and indexes lead to. */
export function spanAt(json: string, path: readonly (string | number)[]): Span | undefined {
  let span = { start: 0, end: json.length };
  for (const step of path) {
    const text = json.slice(span.start, span.end);
    const inner =
      typeof step === "string" ? memberSpans(text).get(step) : text[0] === "[" && pieces(text)[step];
    if (!inner) return undefined;
    span = { start: span.start + inner.start, end: span.start + inner.end };
  }
  return span;
}

export function member(json: string | undefined, key: string): string | undefined {
  const span = json === undefined ? undefined : memberSpans(json).get(key);
  return span && json?.slice(span.start, span.end);
}

/** An object taken apart: the text of each member's value, in their order. */
export type Members = Map<string, string>;

export function membersOf(json: string): Members {
  const members: Members = new Map();
  for (const [key, { start, end }] of memberSpans(json)) members.set(key, json.slice(start, end));
  return members;
}

/** Replaces or adds members, in place. A change to `undefined` removes the member. */
export function change(members: Members, changes: Record<string, unknown>): Members {
  for (const [key, value] of Object.entries(changes)) {
    if (value === undefined) members.delete(key);
    else members.set(key, value instanceof Raw ? value.text : JSON.stringify(value));
  }
  return members;
}

export function textOfMembers(members: Members): string {
  return `{${listed(Array.from(members, ([key, value]) => `${JSON.stringify(key)}:${value}`))}}`;
}

/** Joins with commas. Unlike `join`, `+` copies nothing until the result is read, and a value may be 30 MB. */
export function listed(texts: readonly string[]): string {
  return texts.length === 0 ? "" : texts.reduce((list, text) => `${list},${text}`);
}

/** The string that this JSON text is, if it is one. */
export function stringIn(json: string | undefined): string | undefined {
  return json?.startsWith('"') ? (JSON.parse(json) as string) : undefined;
}

/** A string as JSON writes it, without the quotes. */
export function escaped(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}

export function patch(json: string, changes: Record<string, unknown>): string {
  return textOfMembers(change(membersOf(json), changes));
}

/** Sets members, and leaves every other byte as it was. A caller that already has `spans` can pass them to save a scan. */
export function splice(json: string, values: Record<string, string>, spans = memberSpans(json)): string {
  let [spliced, at] = ["", 0];
  for (const edit of editsFor(values, spans, json.lastIndexOf("}"))) {
    spliced += json.slice(at, edit.start) + edit.text;
    at = edit.end;
  }
  return spliced + json.slice(at);
}

/** The replacements, in order, that set these members in an object whose closing brace is at `end`. */
export function editsFor(
  values: Record<string, string>,
  spans: Map<string, Span>,
  end: number,
): (Span & { text: string })[] {
  let members = spans.size;
  const edits = Object.entries(values).map(([key, text]) => {
    const span = spans.get(key);
    return span
      ? { start: span.start, end: span.end, text }
      : { start: end, end, text: `${members++ > 0 ? "," : ""}${JSON.stringify(key)}:${text}` };
  });
  return edits.sort((a, b) => a.start - b.start);
}

export function objectText(members: Record<string, unknown>): string {
  return patch("{}", members);
}

const LINE_SEPARATOR = /[\u0085\u2028\u2029]/;

/** JSON allows these three bare in a string, but Python's line readers split a line at each. */
export function escapeLineSeparators(json: string): string {
  if (!LINE_SEPARATOR.test(json)) return json;
  return json.replace(
    new RegExp(LINE_SEPARATOR, "g"),
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** V8 holds a string in one byte a character, unless any of them needs two. */
export function bytesHeld(text: string): number {
  return /[\u0100-\uffff]/.test(text) ? 2 * text.length : text.length;
}

/** About how many bytes V8 takes for one more value in a list or object, and for the list or object itself. */
export const PARSED_BYTES = { value: 16, container: 64 };

/** About how many bytes parsing would take for the text's objects and lists. Safe on any text. */
export function parsedSize(text: string): number {
  let bytes = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') at = closingQuote(text, at);
    else if (char === ",") bytes += PARSED_BYTES.value;
    else if (char === "[" || char === "{") bytes += PARSED_BYTES.container;
  }
  return bytes;
}

/** The top-level elements of an array, or the keys and values of an object in turn. */
export function pieces(json: string): Span[] {
  const spans: Span[] = [];
  let start = -1;
  let end = -1;
  for (let at = json.search(/[[{]/) + 1; at > 0 && at < json.length; at++) {
    const char = json[at] as string;
    if (char <= " ") continue;
    if (char === "]" || char === "}" || char === "," || char === ":") {
      if (start >= 0) spans.push({ start, end });
      start = -1;
      continue;
    }
    if (start < 0) start = at;
    if (char === '"') at = closingQuote(json, at);
    else if (char === "[" || char === "{") at = closingBracket(json, at);
    end = at + 1;
  }
  return spans;
}

function closingBracket(text: string, opening: number): number {
  let depth = 1;
  let at = opening;
  while (depth > 0 && at < text.length) {
    at = nextBracket(text, at + 1);
    depth += text[at] === "[" || text[at] === "{" ? 1 : -1;
  }
  return at;
}

/** The position of the next bracket or brace that is not in a string. */
function nextBracket(text: string, from: number): number {
  for (let at = from; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) at = closingQuote(text, at);
    else if ((code | SQUARE_TO_CURLY) === OPENING || (code | SQUARE_TO_CURLY) === CLOSING) return at;
  }
  return text.length;
}

export function closingQuote(text: string, opening: number): number {
  const first = text.indexOf('"', opening + 1);
  if (text[first - 1] !== "\\") return first < 0 ? text.length : first;
  let at = opening + 1;
  do {
    WITHIN_STRING.lastIndex = at;
    WITHIN_STRING.test(text);
    at = WITHIN_STRING.lastIndex;
  } while (text[at] === "\\" && at + 1 < text.length);
  return text[at] === '"' ? at : text.length;
}
