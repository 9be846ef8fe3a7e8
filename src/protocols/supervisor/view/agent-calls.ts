/**
 * The calls that the agent runs itself, for a client that would take a `function_call` for its own to
 * run. Each becomes one `mcp_call` that holds its output, or is hidden.
 *
 *     function_call ──▶ added ── … ──▶ done: with its output, or, for a hand-off that has none,
 *                                            once the agent has moved on to something else
 */
import { type Members, membersOf, objectText, Raw, stringIn } from "../../../core/json/text.ts";
import { asObject, asString, parseJson } from "../../../core/json/value.ts";
import type { Fact, ItemFinished, ItemOpened, Json } from "../../../core/log/format.ts";
import { ITEM_ADDED, ITEM_DONE } from "../../responses-format/events.ts";
import type { Presentation } from "../options.ts";
import type { ShownItem, ShownItems } from "./shown-items.ts";
import type { SyntheticEvents } from "./synthetic-events.ts";

interface HostedCall {
  item: ShownItem;
  fields: { name: string; arguments: string; server_label: string; approval_request_id: string | null };
  state: "running" | "settled" | "done";
  /** Whether the agent has finished anything since. */
  followedByWork?: boolean;
}

/** `id` is that of the call's approval request. */
type KnownCall = { name?: string; arguments?: string; serverLabel?: string; id?: string };

type Result = { status: string; output: string | Raw | null; error: string | Raw | null };

const SERVER_LABEL = "agent";
const RUNNING: Result = { status: "in_progress", output: null, error: null };
const NO_OUTPUT: Result = { status: "completed", output: "", error: null };
const NO_RESULT: Result = {
  status: "incomplete",
  output: "",
  error: "The run ended before this call had a result.",
};

export class AgentCalls {
  /** An opened call or output that is held back. Only the next fact shows whether it is the agent's or the client's. */
  private undecided?: ItemOpened;
  /** The places of the agent's calls and outputs that are open in the log. */
  private readonly agentItems = new Map<number, ItemOpened>();
  private readonly running = new Set<HostedCall>();
  private readonly byCallId = new Map<string, HostedCall>();
  private readonly clientCalls = new Set<string | undefined>();

  constructor(
    private readonly presentation: Presentation,
    private readonly items: ShownItems,
    private readonly synthetic: SyntheticEvents,
  ) {}

  /** Handles what is about the agent's calls, and has `show` render the rest. */
  filter(fact: Fact, show: (fact: Fact) => void): void {
    if (fact.type === "item_opened" && /^function_call(_output)?$/.test(fact.itemType)) {
      this.undecided = fact;
      return;
    }
    if (this.undecided && "text" in fact) this.decide(this.undecided, membersOf(fact.text), show);
    const opened = "item" in fact && fact.item !== undefined ? this.agentItems.get(fact.item) : undefined;
    if (!opened) {
      this.note(fact);
      show(fact);
    } else if (fact.type === "item_finished" || fact.type === "item_cut") {
      this.agentItems.delete(opened.item);
      if (fact.type === "item_finished" && this.presentation.tools === "hosted") this.finished(opened, fact);
    }
  }

  private decide(opened: ItemOpened, item: Members, show: (fact: Fact) => void): void {
    const callId = stringIn(item.get("call_id"));
    const isCall = opened.itemType === "function_call";
    const declared = this.presentation.clientTools?.includes(stringIn(item.get("name")) ?? "");
    this.undecided = undefined;
    if (isCall && declared) this.clientCalls.add(callId);
    if (isCall ? declared : this.clientCalls.has(callId)) show(opened);
    else this.agentItems.set(opened.item, opened);
  }

  private note(fact: Fact): void {
    const settled = fact.type === "call" && fact.is === "settled" && this.byCallId.get(fact.id);
    if (settled && settled.state === "running") settled.state = "settled";
    // A settled call is not closed at once, because the event that settles it may also bring its output.
    if (fact.type !== "item_opened" && fact.type !== "item_finished" && fact.type !== "run_ended") return;
    for (const call of this.running) {
      call.followedByWork ||= fact.type === "item_finished";
      if (call.state === "settled") this.finish(call, NO_OUTPUT);
      else if (fact.type === "run_ended") {
        this.finish(call, fact.ending.status === "completed" && call.followedByWork ? NO_OUTPUT : NO_RESULT);
      }
    }
  }

  private finished(opened: ItemOpened, { text, by }: ItemFinished): void {
    const item = membersOf(text);
    const callId = stringIn(item.get("call_id")) ?? "";
    const name = stringIn(item.get("name"));
    if (opened.itemType === "function_call") {
      this.begin(opened, callId, { name, arguments: textIn(item.get("arguments")) });
      return;
    }
    // The call of an output that comes alone was approved in the turn before.
    const approval = this.presentation.approvals?.find((one) => one.callId === callId);
    const call = this.byCallId.get(callId) ?? this.begin(opened, callId, approval ?? { name });
    this.finish(call, resultOf(item, by === "gateway"));
  }

  private begin(opened: ItemOpened, callId: string, known: KnownCall): HostedCall {
    const {
      name = "unknown",
      arguments: args = "{}",
      serverLabel = SERVER_LABEL,
      id: approvalId = null,
    } = known;
    this.items.note({ ...opened, itemType: "mcp_call" });
    const item = this.items.at(opened.item);
    item.indexed ||= this.items.upstreamIndexes;
    const fields = { name, arguments: args, server_label: serverLabel, approval_request_id: approvalId };
    const call: HostedCall = { item, fields, state: "running" };
    this.running.add(call);
    this.byCallId.set(callId, call);
    item.announced = textOf(call, RUNNING);
    this.synthetic.send(ITEM_ADDED, item, { item: new Raw(item.announced) });
    return call;
  }

  /** If the call's done event has been sent already, a late output only appears in the final response. */
  private finish(call: HostedCall, result: Result): void {
    const { item } = call;
    if (call.state !== "done") this.synthetic.send(ITEM_DONE, item, { item: new Raw(textOf(call, result)) });
    call.state = "done";
    this.running.delete(call);
    this.items.close(item, () => textOf(call, result));
  }
}

function textOf({ item, fields }: HostedCall, result: Result): Json {
  return objectText({ type: "mcp_call", id: item.id, ...fields, ...result });
}

function resultOf(item: Members, interrupted: boolean): Result {
  const written = item.get("output");
  const output = written?.startsWith('"') ? new Raw(written) : (textIn(written) ?? "");
  const status = stringIn(item.get("status"));
  const error = parseJson(item.get("error") ?? "null") || undefined;
  if (interrupted || status === "incomplete") return { status: "incomplete", output, error: output };
  if (error === undefined && status !== "failed" && item.get("is_error") !== "true")
    return { ...NO_OUTPUT, output };
  return { status: "failed", output, error: asString(asObject(error)?.message ?? error) ?? output };
}

/** A string as it is, and any other value as its JSON. */
function textIn(json: Json | undefined): string | undefined {
  return json === "null" ? undefined : (stringIn(json) ?? json);
}
