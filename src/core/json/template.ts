/**
 * The fast path. Nearly every event is a delta that differs from the one before in a few values.
 * Once one has been read in full, its successors are recognised by the text around those values, and
 * are written by concatenation, without being parsed.
 *
 * A template is a text with blanks in it. It is one string and no structure, since among many streams
 * each further object that a delta touches is a trip to main memory.
 */
import { closingQuote, escapeLineSeparators, type Span } from "./text.ts";
import { parseJson } from "./value.ts";

/** The blanks for the content of the first and the second string. Valid JSON has no unescaped control character to mistake for one. */
export const BLANKS = ["\u0001", "\u0002"];
/** The blank for a sequence number. `match` does not return it, because the gateway counts its events itself. */
export const NUMBER = "\u0004";
/** The blank for spaces outside a string. `match` returns them as the second value, so `fill` can put them back. */
export const PADDING = "\u0005";

// biome-ignore-start lint/suspicious/noControlCharactersInRegex: JSON forbids these in a string
const BLANK = /[\u0001\u0002\u0004\u0005]/g;
const UNESCAPED = /[^"\\\u0000-\u001f]*/y;
// biome-ignore-end lint/suspicious/noControlCharactersInRegex: see above
const WHOLE_NUMBER = /0|[1-9]\d*/y;
const SPACES = / */y;

export function hasBlank(text: string): boolean {
  return nextBlank(text, 0) < text.length;
}

/** The sample with a blank in the place of each of these spans. */
export function withBlanks(sample: string, blanks: [Span, string][]): string {
  let [template, at] = ["", 0];
  for (const [{ start, end }, blank] of blanks.toSorted(([a], [b]) => a.start - b.start)) {
    template += sample.slice(at, start) + blank;
    at = end;
  }
  return template + sample.slice(at);
}

/**
 * The values that the text has in the template's blanks, still escaped. `undefined` if the text differs anywhere
 * else. If `number` is given, the text must have that sequence number.
 */
export function match(template: string, text: string, number?: number): string[] | undefined {
  let first = "";
  let second: string | undefined;
  for (let from = 0, at = 0; ; ) {
    const position = nextBlank(template, from);
    const start = at + position - from;
    // Several times faster than `startsWith`, which V8 does a character at a time.
    if (text.slice(at, start) !== template.slice(from, position)) return undefined;
    if (position === template.length) {
      if (start < text.length) return undefined;
      return second === undefined ? [first] : [first, second];
    }
    const blank = template[position];
    const end = endOfValue(blank, text, start);
    if (end === undefined) return undefined;
    if (blank === BLANKS[0]) first = text.slice(start, end);
    else if (blank !== NUMBER) second = text.slice(start, end);
    else if (number !== undefined && Number(text.slice(start, end)) !== number) return undefined;
    from = position + 1;
    at = end;
  }
}

/** The template with its blanks filled, for a frame. */
export function fill(template: string, values: string[], number: number): string {
  let text = "";
  for (let from = 0; ; ) {
    const position = nextBlank(template, from);
    text += template.slice(from, position);
    if (position === template.length) return text;
    const blank = template[position] as string;
    text += blank === NUMBER ? number : escapeLineSeparators(values[BLANKS.indexOf(blank)] as string);
    from = position + 1;
  }
}

function nextBlank(template: string, from: number): number {
  return (endOf(BLANK, template, from) ?? template.length + 1) - 1;
}

function endOfValue(blank: string | undefined, text: string, start: number): number | undefined {
  if (blank === NUMBER) return endOf(WHOLE_NUMBER, text, start);
  if (blank === PADDING) return endOf(SPACES, text, start);
  const plain = endOf(UNESCAPED, text, start) as number;
  if (text[plain] === '"') return plain;
  const end = closingQuote(text, start - 1);
  return parseJson(`"${text.slice(start, end)}"`) === undefined ? undefined : end;
}

function endOf(pattern: RegExp, text: string, from: number): number | undefined {
  pattern.lastIndex = from;
  return pattern.test(text) ? pattern.lastIndex : undefined;
}
