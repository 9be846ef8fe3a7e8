/**
 * One quick pass over the bytes of a JSON object, which finds its top-level members and decodes only their keys.
 * It is safe on any bytes. It does not check what lies within a member's value: `syntax.ts` does that.
 */
import { PARSED_BYTES, type Span } from "./text.ts";
import { parseJson } from "./value.ts";

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const COMMA = 0x2c;
const COLON = 0x3a;
const OPENING = 0x7b;
const CLOSING = 0x7d;
/** Setting this bit turns `[` into `{` and `]` into `}`. */
const SQUARE_TO_CURLY = 0x20;

/** A call of `indexOf` costs as much as a loop over about this many bytes. */
const WORTH_A_SEARCH = 32;
/** A tool's output is often JSON in a string. Where escaped quotes are close together, a loop reads this far. */
const AMONG_QUOTES = 512;
/** No API has nearly so many fields, and each member takes memory for as long as its run lasts. */
const MOST_MEMBERS = 4096;
/** Each member has two marks. The rest is room for the members that the gateway adds to a request. */
const MOST_MARKS = 3 * MOST_MEMBERS;

/** V8 keeps a text of this length among its young objects, which are the cheapest to free. */
const BETWEEN_CUTS = 64 * 1024;

export interface Outline {
  /** Each key with the place of its value, repeated keys included. Missing if the top level is no JSON object. */
  members?: [key: string, value: Span][];
  /** The positions of commas between the items of a member's value, 64 KB or more apart. See `parsing.ts`. */
  cuts: number[];
  /** How deep the brackets nest. Zero unless the bytes begin as an object does. */
  depth: number;
  /** About how many bytes parsing would take for the objects and lists. Infinite if there are too many members. */
  parsedSize: number;
}

export function outlineOf(bytes: Buffer, betweenCuts = BETWEEN_CUTS): Outline {
  const { marks, cuts, depth, parsedSize } = scan(bytes, betweenCuts);
  const { start, end } = trimmed(bytes, 0, bytes.length);
  if (bytes[start] !== OPENING) return { cuts, depth: 0, parsedSize };
  const isClosed = marks.at(-1) === end - 1 && bytes[end - 1] === CLOSING;
  const members = isClosed ? membersBetween(bytes, marks) : undefined;
  return { members, cuts, depth, parsedSize: marks.length > 2 * MOST_MEMBERS + 1 ? Infinity : parsedSize };
}

/** `marks` are the positions of the top level's own brackets, colons and commas. */
function scan(bytes: Buffer, betweenCuts: number): Outline & { marks: number[] } {
  const marks: number[] = [];
  const cuts: number[] = [];
  const { length } = bytes;
  let level = 0;
  let depth = 0;
  let nextCut = betweenCuts;
  let commas = 0;
  let containers = 0;
  for (let at = 0; at < length; at++) {
    const byte = bytes[at] as number;
    let isMark = false;
    if (byte === QUOTE) at = closingQuote(bytes, at);
    else if (byte === COLON || byte === COMMA) {
      isMark = level === 1;
      if (byte === COMMA) commas++;
      if (byte === COMMA && level === 2 && at >= nextCut) {
        cuts.push(at);
        nextCut = at + betweenCuts;
      }
    } else if ((byte | SQUARE_TO_CURLY) === OPENING) {
      isMark = ++level === 1;
      if (level > depth) depth = level;
      containers++;
    } else if ((byte | SQUARE_TO_CURLY) === CLOSING) isMark = level-- === 1;
    if (isMark && marks.length < MOST_MARKS) marks.push(at);
  }
  return {
    marks,
    cuts,
    depth,
    parsedSize: commas * PARSED_BYTES.value + containers * PARSED_BYTES.container,
  };
}

/** A loop is quickest for a short string and among escaped quotes. `indexOf` is ten times as quick over prose. */
function closingQuote(bytes: Buffer, opening: number): number {
  let at = opening + 1;
  for (let stretch = WORTH_A_SEARCH; ; ) {
    for (const stop = Math.min(at + stretch, bytes.length); at < stop; at++) {
      const byte = bytes[at];
      if (byte === QUOTE) return at;
      if (byte === BACKSLASH) at++;
    }
    const quote = bytes.indexOf(QUOTE, at);
    if (quote < 0) return bytes.length;
    let backslashes = 0;
    while (bytes[quote - backslashes - 1] === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return quote;

    stretch = quote - at < WORTH_A_SEARCH ? AMONG_QUOTES : WORTH_A_SEARCH;
    at = quote + 1;
  }
}

/** The marks of an object with two members are `{ : , : }`. */
function membersBetween(bytes: Buffer, marks: number[]): Outline["members"] {
  const after = (mark: number) => trimmed(bytes, (marks[mark] as number) + 1, marks[mark + 1] as number);
  if (marks.length === 2) return after(0).start === marks[1] ? [] : undefined;
  if (marks.length % 2 === 0) return undefined;
  const members: Outline["members"] = [];
  for (let mark = 0; mark < marks.length - 1; mark += 2) {
    const { start, end } = after(mark);
    const isInOrder =
      (mark === 0 || bytes[marks[mark] as number] === COMMA) && bytes[marks[mark + 1] as number] === COLON;
    const key = isInOrder && bytes[start] === QUOTE && parseJson(bytes.toString("utf8", start, end));
    if (typeof key !== "string") return undefined;
    members.push([key, after(mark + 1)]);
  }
  return members;
}

function trimmed(bytes: Buffer, from: number, to: number): Span {
  let [start, end] = [from, to];
  while (start < end && isSpace(bytes[start])) start++;
  while (start < end && isSpace(bytes[end - 1])) end--;
  return { start, end };
}

function isSpace(byte: number | undefined): boolean {
  return byte === 0x20 || byte === 0x0a || byte === 0x0d || byte === 0x09;
}
