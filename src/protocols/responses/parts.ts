/** The texts of an item that are streamed in deltas, and where each lies in the log's numbering of parts. */

import { elements, member, objectText, patch, Raw, rawArray, stringIn } from "../../core/json/text.ts";
import type { JsonObject } from "../../core/json/value.ts";
import type { Json, Stage } from "../../core/log/format.ts";
import type { OpenItem } from "../../core/log/output.ts";
import { startOf } from "../responses-format/events.ts";

/** By the type of a part or a call: the stem of its events' types, and the member that holds its text. */
const TEXTS = new Map([
  ["output_text", { stem: "response.output_text", field: "text" }],
  ["refusal", { stem: "response.refusal", field: "refusal" }],
  ["reasoning_text", { stem: "response.reasoning_text", field: "text" }],
  ["summary_text", { stem: "response.reasoning_summary_text", field: "text" }],
  ["function_call", { stem: "response.function_call_arguments", field: "arguments" }],
  ["mcp_call", { stem: "response.mcp_call_arguments", field: "arguments" }],
  ["custom_tool_call", { stem: "response.custom_tool_call_input", field: "input" }],
  ["code_interpreter_call", { stem: "response.code_interpreter_call_code", field: "code" }],
]);

const STEMS = new Set([...TEXTS.values()].map(({ stem }) => stem));

/** An item has two lists of parts. In the log, `content` parts get the even numbers and `summary` parts the odd ones. */
const LISTS = [
  { list: "summary", index: "summary_index", stem: "response.reasoning_summary_part", first: 1 },
  { list: "content", index: "content_index", stem: "response.content_part", first: 0 },
];

const MOST_PARTS = 10_000;

/** One text of a finished item: a part's text, or a call's arguments. A call has no events for a part. */
export interface Text {
  part: number;
  /** The part, or the call. */
  holder: Json;
  /** The member by which events name the part, such as `{ content_index: 0 }`. */
  address: JsonObject;
  partStem?: string;
  stem?: string;
  field: string;
  text: string;
}

export function textsOf(item: Json): Text[] {
  const about = (holder: Json) => {
    const { stem, field = "" } = TEXTS.get(stringIn(member(holder, "type")) ?? "") ?? {};
    return { holder, stem, field, text: stringIn(member(holder, field)) ?? "" };
  };
  const own = about(item);
  if (own.stem) return [{ ...own, part: 0, address: {} }];
  return LISTS.flatMap(({ list, index, stem, first }) =>
    elements(member(item, list)).map((part, at) => ({
      ...about(part),
      part: first + 2 * at,
      address: { [index]: at },
      partStem: stem,
    })),
  );
}

/** The same text, moved to another position in its list. */
export function textAt(text: Text, part: number): Text {
  const address = Object.fromEntries(Object.keys(text.address).map((index) => [index, Math.floor(part / 2)]));
  return { ...text, part, address };
}

export function partOf(event: JsonObject): number {
  const { index, first } = LISTS.find((one) => Number.isInteger(event[one.index])) ?? { index: "", first: 0 };
  return first + 2 * Math.min(Math.max(Number(event[index] ?? 0), 0), MOST_PARTS);
}

export function bringsText(type: string): boolean {
  return type.endsWith(".delta") && STEMS.has(type.slice(0, -".delta".length));
}

export function stageAfter(type: string): Stage | undefined {
  const [, stem = "", step] = /^(.*)\.(added|done)$/.exec(type) ?? [];
  if (LISTS.some((one) => one.stem === stem)) return step as Stage;
  return step === "done" && STEMS.has(stem) ? "text_done" : undefined;
}

/** A whole item as it would have been announced. */
export function asAnnounced(item: Json): Json {
  const texts = textsOf(item).map(({ partStem, field }) => [
    LISTS.find(({ stem }) => stem === partStem)?.list ?? field,
    partStem ? [] : "",
  ]);
  return patch(item, {
    ...Object.fromEntries(texts),
    ...(member(item, "status") && { status: "in_progress" }),
  });
}

/** An open item in its final form, with the text that it has had so far. */
export function closedAs(item: OpenItem, status: "completed" | "incomplete"): Json {
  const { type, parts } = item;
  const listed = (first: number, partType: string, more = {}) =>
    rawArray(
      parts
        .filter((_, at) => at % 2 === first)
        .map(({ escaped }) => objectText({ type: partType, text: new Raw(`"${escaped}"`), ...more })),
    );
  const field = TEXTS.get(type)?.field;
  return patch(startOf(item), {
    status,
    ...(field && { [field]: parts[0]?.text ?? "" }),
    ...(type === "message" && { content: listed(0, "output_text", { annotations: [] }) }),
    ...(type === "reasoning" && { summary: listed(1, "summary_text") }),
  });
}
