/** The fields that the Open Responses schema requires of a response, and that a sparse upstream leaves out. */
import {
  change,
  elements,
  type Members,
  membersOf,
  patch,
  Raw,
  rawArray,
  stringIn,
  textOfMembers,
} from "../../../core/json/text.ts";
import { asNumber, asObject, type JsonObject } from "../../../core/json/value.ts";
import type { Json } from "../../../core/log/format.ts";
import { ECHOED } from "../../responses-format/events.ts";

/** For these fields, the client's value is preferred to the upstream's. */
const CLIENTS_OWN = ["metadata", "instructions", "tools"];

/** `request` has those of the request's fields that a response repeats. */
export function fillRequired(response: Members, request: Json): void {
  const asked = membersOf(request);
  const given = (json: Json | undefined) => (json === "null" ? undefined : json);
  for (const [key, usual] of Object.entries(ECHOED)) {
    const [upstreams, clients] = [given(response.get(key)), given(asked.get(key))];
    response.set(
      key,
      (CLIENTS_OWN.includes(key) ? (clients ?? upstreams) : (upstreams ?? clients)) ?? JSON.stringify(usual),
    );
  }
  const [tools, text = "{}", reasoning = "null"] = ["tools", "text", "reasoning"].map((key) =>
    response.get(key),
  );
  change(response, {
    tools: rawArray(elements(tools).map(wholeTool)),
    text: new Raw(withDefaults(text, ECHOED.text)),
    reasoning:
      reasoning === "null" ? null : new Raw(withDefaults(reasoning, { effort: null, summary: null })),
  });
  for (const key of ["completed_at", "incomplete_details", "previous_response_id", "error"]) {
    if (!response.has(key)) response.set(key, "null");
  }
  if (!response.has("background")) response.set("background", "false");
}

/** Counts that the upstream gave, with the breakdown that must go with them. Without counts, nothing is added. */
export function wholeUsage(usage: JsonObject): JsonObject {
  const [input, output] = [usage.input_tokens, usage.output_tokens].map(asNumber);
  if (input === undefined || output === undefined) return usage;
  return {
    ...usage,
    total_tokens: usage.total_tokens ?? input + output,
    input_tokens_details: { cached_tokens: 0, ...asObject(usage.input_tokens_details) },
    output_tokens_details: { reasoning_tokens: 0, ...asObject(usage.output_tokens_details) },
  };
}

function wholeTool(tool: Json): Json {
  const isFunction = stringIn(membersOf(tool).get("type")) === "function";
  return isFunction ? withDefaults(tool, { description: null, parameters: null, strict: null }) : tool;
}

function withDefaults(json: Json, defaults: JsonObject): Json {
  const members = membersOf(json);
  const lacking = Object.entries(defaults).filter(([key]) => (members.get(key) ?? "null") === "null");
  return patch(textOfMembers(members), Object.fromEntries(lacking));
}
