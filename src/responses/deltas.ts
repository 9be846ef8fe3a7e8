import { BLANKS, Template } from "../json/template.ts";
import { memberSpans, Raw, type Span } from "../json/text.ts";
import type { Delta } from "../log/format.ts";
import type { UpstreamEvent } from "./events.ts";

/** The text, and the random padding with which OpenAI hides its length. */
const VARYING = ["delta", "obfuscation"];

/** One delta that has been read in full, by which those like it are read without being parsed. */
export class Deltas {
  readonly first: Delta;
  private readonly template: Template;
  private readonly name: string | undefined;

  /** `formOf` gives the event as it is to be stored, with these changes. */
  constructor(
    { data, name, value }: UpstreamEvent,
    { item, part, apart }: Pick<Delta, "item" | "part" | "apart">,
    formOf: (blanks: Record<string, Raw>) => string,
  ) {
    const spans = memberSpans(data);
    const keys = VARYING.filter((key) => typeof value[key] === "string");
    const strings = keys.map((key) => spans.get(key) as Span);
    const number = Number.isInteger(value.sequence_number) ? [spans.get("sequence_number") as Span] : [];
    const form = formOf(Object.fromEntries(keys.map((key, at) => [key, new Raw(`"${BLANKS[at]}"`)])));
    const values = strings.map(({ start, end }) => data.slice(start + 1, end - 1));
    this.first = { type: "delta", item, part, form, apart, values };
    this.template = new Template(data, strings, number);
    this.name = name;
  }

  /** Nothing if the frame is anything but the first delta with other values. */
  read(data: string, name: string | undefined): Delta | undefined {
    const values = name === this.name ? this.template.match(data) : undefined;
    const { item, part, form, apart } = this.first;
    return values && { type: "delta", item, part, form, apart, values };
  }
}
