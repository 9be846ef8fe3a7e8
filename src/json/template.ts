/**
 * The fast path. Nearly every event is a delta that differs from the one before in a few values.
 * Once one has been read in full, its successors are recognised by the text around those values, and
 * are written by concatenation, without being parsed.
 */
import { closingQuote, escapeLineSeparators, type Span } from "./text.ts";
import { parseJson } from "./value.ts";

/** What stands in a form for its first and its second value. No valid JSON has these bare. */
export const BLANKS = ["\u0001", "\u0002"];

// biome-ignore-start lint/suspicious/noControlCharactersInRegex: JSON forbids these in a string
const BLANK = /([\u0001\u0002])/;
const WITHOUT_ESCAPES = /^[^"\\\u0000-\u001f]*$/;
// biome-ignore-end lint/suspicious/noControlCharactersInRegex: see above
const WHOLE_NUMBER = /0|[1-9]\d*/y;

interface Slot {
  /** The text between the slot before and this one. */
  before: string;
  /** Which of the values it is. A number is matched and not kept. */
  position?: number;
}

/** Recognises the JSON texts that are like one sample. */
export class Template {
  private readonly slots: Slot[] = [];
  private readonly tail: string;

  /** `strings` and `numbers` say where in the sample the values lie that may differ. */
  constructor(sample: string, strings: Span[], numbers: Span[] = []) {
    const inner = strings.map(({ start, end }, position) => ({ start: start + 1, end: end - 1, position }));
    const spans: (Span & Pick<Slot, "position">)[] = [...inner, ...numbers];
    let at = 0;
    for (const { start, end, position } of spans.sort((a, b) => a.start - b.start)) {
      this.slots.push({ before: sample.slice(at, start), position });
      at = end;
    }
    this.tail = sample.slice(at);
  }

  /** Its strings, still escaped. Nothing if it differs from the sample in any other way. */
  match(json: string): string[] | undefined {
    const values: string[] = [];
    let at = 0;
    for (const { before, position } of this.slots) {
      const start = at + before.length;
      // Comparing slices is several times faster than `startsWith`, which V8 does a character at a time.
      if (json.slice(at, start) !== before) return undefined;
      if (position === undefined) {
        WHOLE_NUMBER.lastIndex = start;
        if (!WHOLE_NUMBER.test(json)) return undefined;
        at = WHOLE_NUMBER.lastIndex;
      } else {
        at = closingQuote(json, start - 1);
        const value = json.slice(start, at);
        if (!WITHOUT_ESCAPES.test(value) && parseJson(`"${value}"`) === undefined) return undefined;
        values[position] = value;
      }
    }
    return json.slice(at) === this.tail ? values : undefined;
  }
}

/** A function that fills a form's blanks, for a frame. */
export function filler(form: string): (values: string[]) => string {
  const [head = "", ...rest] = form.split(BLANK);
  const positions = rest.filter((_, at) => at % 2 === 0).map((blank) => BLANKS.indexOf(blank));
  const after = rest.filter((_, at) => at % 2 === 1);
  return (values) => {
    let text = head;
    for (let at = 0; at < positions.length; at++) {
      text += escapeLineSeparators(values[positions[at] as number] as string) + after[at];
    }
    return text;
  };
}
