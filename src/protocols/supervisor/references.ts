/**
 * Restores the upstream's own items in a client's history. The client may send back an `item_reference`, an
 * `mcp_call` or an id that the gateway made, none of which the upstream knows.
 */
import { GatewayError } from "../../core/errors.ts";
import { member, objectText, patch, Raw } from "../../core/json/text.ts";
import { asObject, asString, type JsonObject } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";
import type { Output } from "../../core/log/output.ts";
import { APPROVAL, type Item, readItem, typeOfItem } from "../responses-format/events.ts";
import { answeredCall, interruptedOutput } from "./calls.ts";
import { readItemId } from "./item-ids.ts";
import type { Presentation } from "./options.ts";

/** Each is a look-up in the store. No history that an upstream takes has this many turns. */
const MOST_RUNS = 2000;

const EXPIRED =
  "has expired or been deleted, or is not yours. Send its content, or start a new conversation.";
const NOT_OURS =
  "has no id of the gateway's, and the upstream keeps no items. " +
  "Send its content, or ask for such ids with x-throughline-tools: hosted.";

/** An item of the history. Those that are known to come from a run have their place in it. */
interface HistoryEntry {
  text: Json;
  run?: string;
  place?: number;
}

function isReference(item: JsonObject): boolean {
  return (
    item.type === "item_reference" || (item.type == null && item.role == null && typeof item.id === "string")
  );
}

/**
 * The runs whose items must be looked up. A message that is sent whole needs none. `input` may have been skimmed,
 * so an error quotes from `exactInput`.
 */
export function runsNamedIn(input: unknown[], exactInput: () => unknown[]): string[] {
  const runs = new Set<string>();
  for (const [at, item] of input.map((one) => asObject(one) ?? {}).entries()) {
    const named = readItemId(item.type === "mcp_approval_response" ? item.approval_request_id : item.id);
    if (!named && isReference(item)) throw notFound(asObject(exactInput()[at])?.id, NOT_OURS);
    if (named && (isReference(item) || typeOfItem(item) !== "message")) runs.add(named.run);
  }
  if (runs.size <= MOST_RUNS) return [...runs];
  const message = `The input names items of over ${MOST_RUNS} responses.`;
  throw new GatewayError({ code: "invalid_request", message, param: "input" });
}

/** `found` has the output of each named run that is still there and is the caller's own. */
export function resolve(input: Json[], found: Map<string, Output>) {
  const runs = new Map([...found].map(([run, output]) => [run, new RunItems(run, output)]));
  const items = input.map(readItem);
  const history = inOrderOfRuns(items.flatMap((item) => entriesFor(item, runs)));
  return { history, approvals: approvalsIn(items, runs) };
}

function entriesFor({ text, value }: Item, runs: Map<string, RunItems>): HistoryEntry[] {
  if (value.type === "mcp_approval_response") {
    const request = originalOf(value.approval_request_id, runs);
    return [{ text: request ? patch(text, { approval_request_id: request.value.id }) : text }];
  }
  const named = readItemId(value.id);
  const run = named && runs.get(named.run);
  if (!named) return [{ text }];
  if (isReference(value) || value.type === "mcp_call") {
    const entries = run?.entriesOf(named.item) ?? entriesOfMcpCall({ text, value });
    if (!entries) throw notFound(value.id, EXPIRED);
    return entries;
  }
  // The client's own version stands, since it may have edited the text. Only the id is the gateway's doing.
  const original = run?.items.get(named.item);
  return [original ? { ...original, text: patch(text, { id: original.value.id }) } : { text }];
}

/** One run's finished items. */
class RunItems {
  readonly items = new Map<number, Item & Required<HistoryEntry>>();
  private readonly outputs = new Map<string, HistoryEntry>();

  constructor(
    private readonly run: string,
    private readonly output: Output,
  ) {
    for (const [place, text] of output.finished) {
      const item = { ...readItem(text), run, place };
      const answered = item.value.type === "function_call_output" && answeredCall(item.value);
      this.items.set(output.origins.get(place) ?? place, item);
      if (answered && !this.outputs.has(answered)) this.outputs.set(answered, item);
    }
  }

  /** A call comes with its output, and an item that was cut off has no entries. Undefined if the item never existed. */
  entriesOf(index: number): HistoryEntry[] | undefined {
    const item = this.items.get(index);
    if (!item) return index < this.output.count ? [] : undefined;
    const callId = item.value.type === "function_call" && asString(item.value.call_id);
    if (!callId) return [item];
    const open = this.output.unsettled.has(callId);
    const closing = open ? { text: interruptedOutput(callId), run: this.run, place: item.place + 0.5 } : [];
    return [item, this.outputs.get(callId) ?? closing].flat();
  }
}

/** Rebuilds the call and its output from an `mcp_call` that the client has sent back with its result. */
function entriesOfMcpCall({ text, value }: Item): HistoryEntry[] | undefined {
  const output = asString(value.error) ?? asString(value.output);
  if (value.type !== "mcp_call" || output === undefined) return undefined;
  const callId = asString(value.approval_request_id) ?? value.id;
  const args = new Raw(member(text, "arguments") ?? '""');
  const call = { type: "function_call", call_id: callId, name: value.name, arguments: args };
  const result = objectText({ type: "function_call_output", call_id: callId, output });
  return value.approval_request_id ? [{ text: result }] : [{ text: objectText(call) }, { text: result }];
}

/** Restores each run's own order, which hand-offs disturb, and drops items that the client names twice. */
function inOrderOfRuns(entries: HistoryEntry[]): Json[] {
  const stretches: HistoryEntry[][] = [];
  for (const entry of entries) {
    const last = stretches.at(-1);
    if (last && entry.run !== undefined && last[0]?.run === entry.run) last.push(entry);
    else stretches.push([entry]);
  }
  return stretches.flatMap((stretch) => {
    const byPlace = new Map(stretch.map(({ place = 0, text }) => [place, text]));
    return [...byPlace].sort(([a], [b]) => a - b).map(([, text]) => text);
  });
}

/** The approvals that the history ends with, whose outputs are therefore still to come. */
function approvalsIn(input: Item[], runs: Map<string, RunItems>): Presentation["approvals"] {
  const asked = input.filter(({ value }) => value.type === APPROVAL);
  const requests = new Map(asked.map((item) => [item.value.id, item]));
  const isOutput = ({ value }: Item) => value.type === "mcp_call" || answeredCall(value) !== undefined;
  const since = input.findLastIndex(isOutput);
  return input.slice(since + 1).flatMap(({ value }) => {
    const id = value.type === "mcp_approval_response" && asString(value.approval_request_id);
    if (!id) return [];
    const request = (originalOf(id, runs) ?? requests.get(id))?.value ?? { id };
    const [name, args, serverLabel] = [request.name, request.arguments, request.server_label].map(asString);
    return { callId: asString(request.id) ?? id, id, name, arguments: args, serverLabel };
  });
}

function originalOf(id: unknown, runs: Map<string, RunItems>): Item | undefined {
  const named = readItemId(id);
  return named && runs.get(named.run)?.items.get(named.item);
}

function notFound(id: unknown, why: string): GatewayError {
  const message = `The item ${JSON.stringify(String(asString(id)).slice(0, 80))} ${why}`;
  return new GatewayError({ code: "item_not_found", message, param: "input" });
}
