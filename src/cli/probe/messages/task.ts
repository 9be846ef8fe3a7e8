/** Runs the probe's task through its pauses, as the gateway would. */
import type { JsonObject } from "../../../core/json/value.ts";
import { type Recording, record, type Target } from "./record.ts";

export interface Task {
  legs: Recording[];
  /** Sends the task's request with these messages after the prompt. */
  send(after: JsonObject[], enough?: (blocks: JsonObject[]) => boolean): Promise<Recording>;
  /** Sends the task's model another request, which has these `tools` and `messages`. */
  ask(fields: JsonObject, enough?: (blocks: JsonObject[]) => boolean): Promise<Recording>;
}

export const user = (content: string) => ({ role: "user", content });
export const assistant = (content: JsonObject[]) => ({ role: "assistant", content });
export const blocksOf = (legs: Recording[]) => legs.flatMap(({ blocks }) => blocks);

export function allAnswered(blocks: JsonObject[]): boolean {
  const answered = new Set(blocks.map((block) => block.tool_use_id));
  return blocks.every(({ type, id }) => type !== "server_tool_use" || answered.has(id));
}

/** A model accepts only one of these forms. Trying both is free, since a refused request costs nothing. */
const THINKING = { newer: { type: "adaptive" }, older: { type: "enabled", budget_tokens: 2048 } };

export async function runTask(target: Target, model: string, prompt: string, maxLegs: number): Promise<Task> {
  const legs: Recording[] = [];
  let thinking: JsonObject = THINKING.newer;
  const ask: Task["ask"] = (fields, enough) =>
    record(target, { model, max_tokens: 16_000, thinking, ...fields }, enough);
  const send: Task["send"] = (after, enough) => {
    const fields = {
      tools: [{ type: "web_search_20250305", name: "web_search" }],
      container: legs.findLast(({ container }) => container)?.container,
      messages: [user(prompt), ...after],
    };
    return ask(fields, enough);
  };

  for (;;) {
    console.log(`Leg ${legs.length + 1}`);
    let leg = await send(legs.length > 0 ? [assistant(blocksOf(legs))] : []);
    if (legs.length === 0 && leg.status === 400 && /thinking/.test(leg.failure ?? "")) {
      thinking = THINKING.older;
      leg = await send([]);
    }
    legs.push(leg);
    if (leg.failure) return { legs, send, ask };
    console.log(`  Blocks: ${leg.blocks.length}. Stop: ${leg.stop}.`);
    if (leg.stop !== "pause_turn" || legs.length >= maxLegs) return { legs, send, ask };
  }
}
