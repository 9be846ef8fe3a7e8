/** The events and items of the Responses API, as far as the gateway needs to know them. */
import { member, objectText, patch } from "../../core/json/text.ts";
import { asArray, asObject, asString, type JsonObject, parseObject } from "../../core/json/value.ts";

export interface UpstreamEvent {
  /** The frame's data, and its `event:` line if it had one. */
  data: string;
  name?: string;
  /** Empty when the data is no JSON object, which makes it `unparsed`. */
  value: JsonObject;
  unparsed?: true;
  /** Set for Responses events only. */
  type?: string;
}

/** An item in two forms: its exact text, to pass on, and its parsed value, to inspect. */
export interface Item {
  text: string;
  value: JsonObject;
}

export const CREATED = "response.created";
export const IN_PROGRESS = "response.in_progress";
export const ITEM_ADDED = "response.output_item.added";
export const ITEM_DONE = "response.output_item.done";
export const TEXT_DELTA = "response.output_text.delta";
export const TEXT_DONE = "response.output_text.done";
export const ANNOTATION_ADDED = "response.output_text.annotation.added";
export const PART_ADDED = "response.content_part.added";
export const PART_DONE = "response.content_part.done";
export const ARGUMENTS_DELTA = "response.function_call_arguments.delta";
export const ARGUMENTS_DONE = "response.function_call_arguments.done";

/** The id of such an item is never changed: the client answers by that id, and the upstream must recognise it. */
export const APPROVAL = "mcp_approval_request";

/** The fields of a request that its response repeats, each with its default. */
export const ECHOED = {
  instructions: null,
  metadata: {},
  tools: [],
  tool_choice: "auto",
  parallel_tool_calls: true,
  truncation: "disabled",
  text: { format: { type: "text" } },
  reasoning: null,
  temperature: 1,
  top_p: 1,
  top_logprobs: 0,
  presence_penalty: 0,
  frequency_penalty: 0,
  max_output_tokens: null,
  max_tool_calls: null,
  store: true,
  service_tier: "default",
  safety_identifier: null,
  prompt_cache_key: null,
};

export function readEvent(data: string, name?: string): UpstreamEvent {
  const value = parseObject(data);
  if (!value) return { data, name, value: {}, unparsed: true };
  // In valid JSON a line break can only be white space, and one line is simpler to edit.
  return { data: data.replaceAll("\n", " "), name, value, type: responsesType(value) };
}

export function responsesType(event: JsonObject): string | undefined {
  const type = asString(event.type);
  return type !== undefined && /^response\.[\w.]+$/.test(type) ? type : undefined;
}

export function isKeepAlive({ value, name }: UpstreamEvent): boolean {
  return ["keepalive", "ping"].includes(asString(value.type) ?? name ?? "");
}

export function isOpening(type: string | undefined): boolean {
  return type === CREATED || type === "response.queued" || type === IN_PROGRESS;
}

export function isTerminal(type: string | undefined): boolean {
  return type === "response.completed" || type === "response.incomplete";
}

/** A terminal event, that of a failure included. */
export function isEnding(type: string | undefined): boolean {
  return isTerminal(type) || type === "response.failed";
}

/** Whether a response object is more than a snapshot of work under way. Many leave their status out. */
export function isFinal(response: JsonObject): boolean {
  return response.status !== "in_progress" && response.status !== "queued";
}

/** Whether this is a text delta without its text, or a done event without its item. */
export function isMalformed({ type, value }: UpstreamEvent): boolean {
  if (type === TEXT_DELTA) return typeof value.delta !== "string" && value.delta !== null;
  return type === ITEM_DONE && !asObject(value.item);
}

export function readItem(text: string): Item {
  return { text, value: parseObject(text) ?? {} };
}

export function itemOf(event: UpstreamEvent): Item | undefined {
  const value = asObject(event.value.item);
  return value && { text: member(event.data, "item") as string, value };
}

/** The item of an `output_item.added` or `output_item.done` event. */
export function addedOrDoneItem(event: UpstreamEvent): Item | undefined {
  return event.type === ITEM_ADDED || event.type === ITEM_DONE ? itemOf(event) : undefined;
}

/** Messages may leave their type out. */
export function typeOfItem(item: JsonObject): string {
  return asString(item.type) ?? "message";
}

export function textOfMessage(message: JsonObject): string {
  const parts = asArray(message.content).map((part) => asString(asObject(part)?.text) ?? "");
  return asString(message.content) ?? parts.join("");
}

export function hasText(item: JsonObject): boolean {
  return typeOfItem(item) === "message" && textOfMessage(item) !== "";
}

export function textPart(text: string) {
  return { type: "output_text", text, annotations: [] };
}

type BegunItem = { type: string; id?: string; announced?: string };

/** An open item as it was announced, or a stand-in if it never was. */
export function startOf({ announced, type, id }: BegunItem): string {
  return announced ?? objectText({ type, id, role: "assistant" });
}

/** An open item with the texts that its deltas have brought. */
export function itemSoFar(item: BegunItem, texts: string[], status?: string): string {
  const { type } = item;
  if (type === "function_call") return patch(startOf(item), { status, arguments: texts[0] ?? "" });
  return patch(startOf(item), { status, ...(type === "message" && { content: texts.map(textPart) }) });
}

/** A done message has the same text as its deltas, except for the footnotes that citations add. */
export function withoutFootnotes(text: string): string {
  return text.replace(/\[\^[^\]\s]{1,64}\]/g, "");
}

/** Whether the Responses API defines this event within an item. Strict clients throw on any other. */
export function isKnownDetail(type: string): boolean {
  return KNOWN_DETAILS.test(type);
}

const KNOWN_DETAILS =
  /^response\.(content_part|output_text|refusal|reasoning_(text|summary_(part|text))|mcp_list_tools|\w+_call(_arguments|_input|_code)?)\./;
