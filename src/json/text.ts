/**
 * Editing JSON as text. Parsing and serialising again would turn 9007199254740993 into ...992 and
 * 1.0 into 1, so values that only pass through the gateway are cut out and pasted, never decoded.
 * Except for `nestsDeeperThan` and `parsedSize`, everything here expects valid JSON.
 */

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

/** Every key of an object, repeated ones included. */
export function keysOf(json: string): string[] {
  return pieces(json).flatMap(({ start, end }, at) =>
    at % 2 === 0 ? (JSON.parse(json.slice(start, end)) as string) : [],
  );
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

/** With commas between. Unlike `join`, `+` copies nothing until the result is read, and a value may be 30 MB. */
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

/** Sets one member, and leaves every other byte as it was. */
export function splice(json: string, key: string, value: string): string {
  const spans = memberSpans(json);
  const span = spans.get(key);
  if (span) return json.slice(0, span.start) + value + json.slice(span.end);
  const end = json.lastIndexOf("}");
  return `${json.slice(0, end)}${spans.size > 0 ? "," : ""}${JSON.stringify(key)}:${value}${json.slice(end)}`;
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

/** Safe on any text, so that a body can be refused before it is parsed. */
export function nestsDeeperThan(text: string, limit: number): boolean {
  let depth = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') at = closingQuote(text, at);
    else if (char === "]" || char === "}") depth--;
    else if ((char === "[" || char === "{") && ++depth > limit) return true;
  }
  return false;
}

/** V8 holds a string in one byte a character, unless any of them needs two. */
export function bytesHeld(text: string): number {
  return /[\u0100-\uffff]/.test(text) ? 2 * text.length : text.length;
}

/** About how many bytes parsing would take for the text's objects and lists. Safe on any text. */
export function parsedSize(text: string): number {
  let bytes = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') at = closingQuote(text, at);
    else if (char === ",") bytes += 16;
    else if (char === "[" || char === "{") bytes += 64;
  }
  return bytes;
}

/** The top-level elements of an array, or the keys and values of an object in turn. */
function pieces(json: string): Span[] {
  const spans: Span[] = [];
  let depth = 0;
  let start = -1;
  let end = -1;
  for (let at = 0; at < json.length; at++) {
    const char = json[at] as string;
    if (char <= " ") continue;
    const closes = char === "]" || char === "}";
    if (depth === 1 && (closes || char === "," || char === ":")) {
      if (start >= 0) spans.push({ start, end });
      start = -1;
      continue;
    }
    if (depth === 1 && start < 0) start = at;
    if (char === '"') at = closingQuote(json, at);
    else if (char === "[" || char === "{") depth++;
    else if (closes) depth--;
    end = at + 1;
  }
  return spans;
}

export function closingQuote(text: string, opening: number): number {
  for (let at = text.indexOf('"', opening + 1); at >= 0; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text[at - 1 - backslashes] === "\\") backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return text.length;
}
