/** https://docs.databricks.com/aws/en/agents/agent-bricks/multi-agent-supervisor-long-running-tasks */
import { asObject, asString, type JsonObject } from "../../core/json/value.ts";
import { ITEM_ADDED, ITEM_DONE, type Item, type UpstreamEvent } from "../responses-format/events.ts";

/** What a person types into the Playground to carry on without a checkpoint. */
export const CONTINUE_MESSAGE = JSON.stringify({ role: "user", content: "continue" });

/** How many milliseconds a leg may go on after its checkpoint. */
export const AFTER_CHECKPOINT = 3000;

export function isCheckpoint(item: JsonObject | undefined): boolean {
  return item?.type === "task_continue_request";
}

export function isContinuation(item: JsonObject | undefined): boolean {
  return isCheckpoint(item) || item?.type === "task_continue_response";
}

export function mentionsCheckpoint(text: string): boolean {
  return /"type"\s*:\s*"task_continue_request"/.test(text);
}

export function answerTo(checkpoint: Item): string {
  return JSON.stringify({ type: "task_continue_response", continue_request_id: checkpoint.value.id });
}

/** Recognises every event about a checkpoint within one leg, including those that only point at it. */
export class CheckpointFilter {
  private id?: string;
  private index?: unknown;

  hides({ type, value }: UpstreamEvent): boolean {
    const item = asObject(value.item);
    if (isContinuation(item)) {
      this.id = asString(item?.id);
      this.index = type === ITEM_ADDED ? value.output_index : undefined;
      return true;
    }
    if (type === undefined || type === ITEM_ADDED || type === ITEM_DONE) return false;
    if (value.item_id !== undefined) return value.item_id === this.id;
    return value.output_index !== undefined && value.output_index === this.index;
  }
}
