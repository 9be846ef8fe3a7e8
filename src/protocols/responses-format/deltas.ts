import { BLANKS, NUMBER, withBlanks } from "../../core/json/template.ts";
import { memberSpans, Raw, type Span } from "../../core/json/text.ts";
import { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { Delta } from "../../core/log/format.ts";
import type { UpstreamEvent } from "./events.ts";

/** The text, and the random padding with which OpenAI hides its length. */
const VARYING = ["delta", "obfuscation"];

/** `formOf` gives the event as it is to be stored, with these changes. */
export function deltasLike(
  { data, name, value }: UpstreamEvent,
  { item, part, apart }: Pick<Delta, "item" | "part" | "apart">,
  formOf: (blanks: Record<string, Raw>) => string,
): DeltaPattern {
  const spans = memberSpans(data);
  const keys = VARYING.filter((key) => typeof value[key] === "string");
  const strings = keys.map((key, at): [Span, string] => [spans.get(key) as Span, `"${BLANKS[at]}"`]);
  const number: [Span, string][] = Number.isInteger(value.sequence_number)
    ? [[spans.get("sequence_number") as Span, NUMBER]]
    : [];
  const form = formOf(Object.fromEntries(keys.map((key, at) => [key, new Raw(`"${BLANKS[at]}"`)])));
  const values = strings.map(([{ start, end }]) => data.slice(start + 1, end - 1));
  const first: Delta = { type: "delta", item, part, form, apart, values };
  return new DeltaPattern(first, withBlanks(data, [...strings, ...number]), name);
}
