/** What a run has added to the upstream's history, and which of its tool calls are still in the air. */
import type { Ledger, Table } from "../json/ledger.ts";
import { asString, type JsonObject } from "../json/value.ts";
import { type Item, readItem } from "../responses/events.ts";
import { CONTINUE_MESSAGE } from "./checkpoint.ts";

interface Line {
  /** The item's place in the run. A hidden line lies between two places. */
  index: number;
  text: string;
  /** Checkpoints, their answers and `continue`: only this run's follow-ups carry them. */
  hidden?: true;
}

export class Transcript {
  private readonly lines: Table<number, Line>;
  /** Calls with no output yet, and the step that each was made in. */
  private readonly calls: Table<string, number | null>;
  /** MCP calls that a person approved and whose output has not been seen. */
  private readonly approved: Table<string, true>;
  private readonly asked: Table<string, true>;

  /** By item, for this driver's items only: a leg's recap comes to the driver that read the leg. */
  private readonly lineOf = new Map<number, number>();

  constructor(ledger: Ledger) {
    this.lines = ledger.table("history");
    this.calls = ledger.table("calls");
    this.approved = ledger.table("approved");
    this.asked = ledger.table("asked");
  }

  get anyUnsettled(): boolean {
    return this.calls.size > 0;
  }

  /** Sending this history again could run an approved call a second time. */
  get approvedCallInDoubt(): boolean {
    return this.approved.size > 0;
  }

  get awaitsApproval(): boolean {
    return this.asked.size > 0;
  }

  /** Whether the upstream's last word is a checkpoint, which says that it has more to do. */
  get endsInCheckpoint(): boolean {
    const last = this.lines.get(this.lines.size - 1);
    return last?.hidden === true && last.text !== CONTINUE_MESSAGE;
  }

  unsettled(): string[] {
    return [...this.calls.keys()];
  }

  /** Notes the approvals in the client's input: the upstream runs them before anything else. */
  readInput(input: string[]): void {
    for (const { value } of input.map(readItem)) {
      const approval = value.type === "mcp_approval_response" && asString(value.approval_request_id);
      if (approval && value.approve === true) {
        this.approved.set(approval, true);
        this.calls.set(approval, null);
      }
      this.noteOutput(value);
    }
  }

  add({ text, value }: Item, index: number, step: number | undefined): void {
    this.lineOf.set(index, this.lines.size);
    this.lines.set(this.lines.size, { index, text });
    const callId = value.type === "function_call" && asString(value.call_id);
    if (callId) this.calls.set(callId, step ?? null);
    if (value.type === "mcp_approval_request") this.asked.set(asString(value.id) ?? "", true);
    this.noteOutput(value);
  }

  revise(index: number, text: string): void {
    const line = this.lineOf.get(index);
    if (line !== undefined && this.lines.get(line)?.text !== text) this.lines.set(line, { index, text });
  }

  renameCall({ call_id: from }: JsonObject, { call_id: to }: JsonObject): void {
    const step = this.calls.get(from as string);
    if (step === undefined || typeof to !== "string" || to === from) return;
    this.calls.delete(from as string);
    this.calls.set(to, step);
  }

  addHidden(text: string, itemsSoFar: number): void {
    this.lines.set(this.lines.size, { index: itemsSoFar - 0.5, text, hidden: true });
  }

  /** A hand-off may have no output item. That the agent has moved on is then the only sign. */
  settleBefore(step: number): void {
    for (const [callId, madeIn] of this.calls) {
      if (madeIn !== null && madeIn < step) this.calls.delete(callId);
    }
  }

  settleAll(): void {
    this.calls.clear();
  }

  history(): string[] {
    return this.ordered().map((line) => line.text);
  }

  /** The history as it would be had the run been one leg. */
  visibleHistory(): string[] {
    return this.ordered().flatMap((line) => (line.hidden ? [] : line.text));
  }

  private ordered(): Line[] {
    return [...this.lines.values()].sort((a, b) => a.index - b.index);
  }

  private noteOutput(item: JsonObject): void {
    const callId = answeredCall(item);
    if (callId === undefined) return;
    this.calls.delete(callId);
    this.approved.delete(callId);
    this.asked.delete(callId);
  }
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
