/**
 * The fast path. Nearly every event is a delta that differs from the one before in a few values.
 * Once one has been read in full, its successors are recognised by the text around those values, and
 * are written by concatenation, without being parsed.
 *
 * A template is a text with blanks in it. It is one string and not a list of pieces, since among many streams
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
  return endOf(BLANK, text, 0) !== undefined;
}

/** Where the template's blanks are. A caller that uses one template many times can keep them, to save a scan. */
export function blanksIn(template: string): number[] {
  const positions: number[] = [];
  for (let end = endOf(BLANK, template, 0); end; end = endOf(BLANK, template, end)) positions.push(end - 1);
  return positions;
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
export function match(
  template: string,
  text: string,
  number?: number,
  blanks = blanksIn(template),
): string[] | undefined {
  let first = "";
  let second: string | undefined;
  let from = 0;
  let at = 0;
  for (const position of blanks) {
    const start = at + position - from;
    // Several times faster than `startsWith`, which V8 does a character at a time.
    if (text.slice(at, start) !== template.slice(from, position)) return undefined;
    const blank = template[position];
    const end = endOfValue(blank, text, start);
    if (end === undefined) return undefined;
    if (blank === BLANKS[0]) first = text.slice(start, end);
    else if (blank !== NUMBER) second = text.slice(start, end);
    else if (number !== undefined && Number(text.slice(start, end)) !== number) return undefined;
    from = position + 1;
    at = end;
  }
  if (text.slice(at) !== template.slice(from)) return undefined;
  return second === undefined ? [first] : [first, second];
}

/** The template with its blanks filled, for a frame. */
export function fill(
  template: string,
  values: string[],
  number: number,
  blanks = blanksIn(template),
): string {
  let text = "";
  let from = 0;
  for (const position of blanks) {
    const blank = template[position];
    text += template.slice(from, position);
    text += blank === NUMBER ? number : escapeLineSeparators(values[blank === BLANKS[0] ? 0 : 1] as string);
    from = position + 1;
  }
  return text + template.slice(from);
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
