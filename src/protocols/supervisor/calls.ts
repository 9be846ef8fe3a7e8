/** Records which tool calls and approval requests are still waiting for their output. */
import { asString, type JsonObject } from "../../core/json/value.ts";
import type { Call } from "../../core/log/format.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import { APPROVAL, readItem } from "../responses-format/events.ts";

export class Calls {
  constructor(private readonly log: RunLog) {}

  /** Notes the approvals in the client's input: the upstream runs them before anything else. */
  readInput(input: string[]): void {
    const approved = new Set<string>();
    for (const { value } of input.map(readItem)) {
      const approval = value.type === "mcp_approval_response" && asString(value.approval_request_id);
      if (approval && value.approve === true) approved.add(approval);
      approved.delete(answeredCall(value) ?? "");
    }
    for (const id of approved) this.tell(id, "approved");
  }

  readItem(item: JsonObject, step: number | undefined): void {
    const { unsettled, asked, approved } = this.log.state.output;
    const callId = item.type === "function_call" && asString(item.call_id);
    if (callId) this.tell(callId, "made", step);
    if (item.type === APPROVAL) this.tell(asString(item.id) ?? "", "asked");
    const answered = answeredCall(item);
    if (answered !== undefined && [unsettled, asked, approved].some((ids) => ids.has(answered))) {
      this.tell(answered, "answered");
    }
  }

  rename({ call_id: from }: JsonObject, { call_id: to }: JsonObject): void {
    const { unsettled } = this.log.state.output;
    if (typeof from !== "string" || !unsettled.has(from) || typeof to !== "string" || to === from) return;
    this.tell(to, "made", unsettled.get(from));
    this.tell(from, "settled");
  }

  /** A hand-off to another agent may have no output item, so a higher step is the only sign that the call has ended. */
  settleBefore(step: number): void {
    for (const [id, madeIn = step] of this.log.state.output.unsettled)
      if (madeIn < step) this.tell(id, "settled");
  }

  settleAll(): void {
    for (const id of this.log.state.output.unsettled.keys()) this.tell(id, "settled");
  }

  private tell(id: string, is: Call["is"], round?: number): void {
    this.log.tell({ type: "call", id, is, round });
  }
}

const ESCAPE = Buffer.from("\\u00");
/** The digits that follow it in the escape of a lower-case letter or an underscore. */
const LETTER_DIGITS = Buffer.from("567");

/** False for nearly every request, which then need not be parsed again. JSON may spell a letter as an escape. */
export function mayApprove(request: Buffer): boolean {
  for (let at = request.indexOf(ESCAPE); at >= 0; at = request.indexOf(ESCAPE, at + 1))
    if (LETTER_DIGITS.includes(request[at + ESCAPE.length] ?? 0)) return true;
  return request.includes("mcp_approval_response");
}

/** The id of the call or approval that this item is the output of. */
export function answeredCall(item: JsonObject): string | undefined {
  if (item.type === "mcp_call") return asString(item.approval_request_id);
  return item.type === "function_call_output" ? asString(item.call_id) : undefined;
}

export function interruptedOutput(callId: string): string {
  const output = "This call was interrupted before its result arrived. Its outcome is unknown.";
  return JSON.stringify({ type: "function_call_output", call_id: callId, output });
}
