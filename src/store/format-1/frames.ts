/**
 * How format 1 stored frames. Most differ from the one before only in their delta and their number, so
 * each such frame is stored as a line of `+` and the delta, at about a tenth of its size. All other
 * frames stand as they are. No line of a frame begins with `+`.
 */
import { memberSpans } from "../../core/json/text.ts";
import { TEXT_DELTA } from "../../protocols/responses-format/events.ts";

/** From the first repeat after a frame to the end of the last. */
const REPEATS = /(?<=\n\n)\+.*?\n(?!\+)/gs;
const NAME_LINE = `event: ${TEXT_DELTA}\n`;
const NUMBERED = /^data: (.*),"sequence_number":(\d+)}\n\n$/s;

/** The first frame must not be a repeat. */
export function unpack(packed: string): string {
  return packed.replace(REPEATS, (lines, at: number) => {
    const start = packed.lastIndexOf("\n", at - 3) + 1;
    const [, event, number] = NUMBERED.exec(packed.slice(start, at)) as RegExpExecArray;
    const lead = packed.endsWith(NAME_LINE, start) ? `${NAME_LINE}data: ` : "data: ";
    const text = `${event}}`;
    const { start: from = 0, end: to = 0 } = memberSpans(text).get("delta") ?? {};
    const tail = `${text.slice(to, -1)},"sequence_number":`;
    const literals = lines.slice(1, -1).split("\n+");
    return literals
      .map((literal, n) => `${lead}${text.slice(0, from)}${literal}${tail}${Number(number) + n + 1}}\n\n`)
      .join("");
  });
}
