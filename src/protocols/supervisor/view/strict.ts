/** Adds the fields that strict clients need on every item and response, and that some upstreams leave out. */

import {
  change,
  elements,
  type Members,
  member,
  membersOf,
  patch,
  Raw,
  rawArray,
  stringIn,
  textOfMembers,
} from "../../../core/json/text.ts";
import { asNumber, asObject, type JsonObject } from "../../../core/json/value.ts";
import type { Json } from "../../../core/log/format.ts";
import { APPROVAL, ECHOED, textPart } from "../../responses-format/events.ts";

type TakenIds = { has(id: string): boolean };

/** Only messages and calls need a status. Some upstreams refuse any other item that comes back with one. */
const HAS_STATUS = /^message$|_call(_output)?$/;

export function strictItem(text: Json, id: string | undefined, status = "completed"): Json {
  const item = membersOf(text);
  const type = stringIn(item.get("type")) ?? "message";
  const lacksStatus = HAS_STATUS.test(type) && stringIn(item.get("status")) === undefined;
  change(item, { id, ...(lacksStatus && { status }) });
  if (type !== "message") return textOfMembers(item);
  const plain = stringIn(item.get("content"));
  const content =
    plain === undefined ? rawArray(elements(item.get("content")).map(strictPart)) : [textPart(plain)];
  return textOfMembers(change(item, { type, role: stringIn(item.get("role")) ?? "assistant", content }));
}

export function strictPart(text: Json): Json {
  const part = membersOf(text);
  const lacks = stringIn(part.get("type")) === "output_text" && !part.get("annotations")?.startsWith("[");
  return lacks ? textOfMembers(change(part, { annotations: [] })) : text;
}

/** An approval request keeps its id even if that repeats. */
export function strictOutput(output: Json[], runId: string): Json[] {
  const items = output.map((text) => {
    const id = stringIn(member(text, "id"));
    const isApproval = stringIn(member(text, "type")) === APPROVAL;
    return { text, id, approvalId: isApproval ? id : undefined };
  });
  const taken = new Set(items.map(({ approvalId }) => approvalId));
  return items.map((item, index) => {
    const id = item.approvalId ?? freeId(item.id, index, runId, taken);
    taken.add(id);
    return strictItem(item.text, id);
  });
}

/** The item's own id if nothing has taken it, else one made from its place in the run. */
export function freeId(id: string | undefined, index: number, runId: string, taken: TakenIds): string {
  let free = id || `item_${runId.slice(-12)}_${index}`;
  while (taken.has(free)) free = `${free}_${index}`;
  return free;
}

/** For these fields, the client's value is preferred to the upstream's. */
const CLIENTS_OWN = ["metadata", "instructions", "tools"];

/** Fills in what the Open Responses schema requires. `request` has the fields that a response repeats. */
export function fillRequired(response: Members, request: Json): void {
  const asked = membersOf(request);
  const given = (json: Json | undefined) => (json === "null" ? undefined : json);
  for (const [key, usual] of Object.entries(ECHOED)) {
    const [upstreams, clients] = [given(response.get(key)), given(asked.get(key))];
    const chosen = CLIENTS_OWN.includes(key) ? (clients ?? upstreams) : (upstreams ?? clients);
    response.set(key, chosen ?? JSON.stringify(usual));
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
