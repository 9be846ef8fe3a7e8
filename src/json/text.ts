/**
 * Editing JSON as text. Parsing and serialising again would turn 9007199254740993 into ...992 and
 * 1.0 into 1, so values that only pass through the gateway are cut out and pasted, never decoded.
 * Except for `nestsDeeperThan`, everything here expects valid JSON.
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
  return new Raw(`[${elements.join(",")}]`);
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

/** The object with members replaced or added. A change to `undefined` removes the member. */
export function patch(json: string, changes: Record<string, unknown>): string {
  const members = new Map<string, string>();
  for (const [key, { start, end }] of memberSpans(json)) members.set(key, json.slice(start, end));
  for (const [key, value] of Object.entries(changes)) {
    if (value === undefined) members.delete(key);
    else members.set(key, value instanceof Raw ? value.text : JSON.stringify(value));
  }
  return `{${Array.from(members, ([key, value]) => `${JSON.stringify(key)}:${value}`).join(",")}}`;
}

export function objectText(members: Record<string, unknown>): string {
  return patch("{}", members);
}

/** JSON allows these three bare in a string, but Python's line readers split a line at each. */
export function escapeLineSeparators(json: string): string {
  return json.replace(
    /[\u0085\u2028\u2029]/g,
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

function closingQuote(text: string, opening: number): number {
  for (let at = text.indexOf('"', opening + 1); at >= 0; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text[at - 1 - backslashes] === "\\") backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return text.length;
}
