/** Reads the body of a request, and refuses one that a strict server would refuse. */
import { type Fields, isFields, objectsIn } from "../json.ts";
import { Refusal } from "../model-api.ts";
import { parseBody } from "../serving.ts";

export interface ChatRequest {
  model: string;
  messages: Fields[];
  stream: boolean;
  wantsUsage: boolean;
  wantsJson: boolean;
  choices: number;
  maxTokens: number;
  /** The name of the first function that the model may call. */
  tool?: string;
  continuesLastMessage: boolean;
}

const ROLES = ["system", "developer", "user", "assistant", "tool"];

export function readRequest(body: unknown): ChatRequest {
  if (!isFields(body)) throw new Refusal(400, "The request body must be a JSON object.");
  if (typeof body.model !== "string") throw new Refusal(400, "A model is required.", "model");
  const messages = objectsIn(body.messages);
  checkHistory(messages);
  const continuesLastMessage = body.continue_final_message === true;
  if (continuesLastMessage && body.add_generation_prompt !== false) {
    throw new Refusal(400, "continue_final_message needs add_generation_prompt to be false.");
  }
  if (continuesLastMessage && messages.at(-1)?.role !== "assistant") {
    throw new Refusal(400, "continue_final_message needs a last message from the assistant.");
  }
  const maxTokens = Number(body.max_completion_tokens ?? body.max_tokens ?? Number.POSITIVE_INFINITY);
  if (!(maxTokens >= 1)) throw new Refusal(400, "The token limit must be at least 1.", "max_tokens");
  const [tool] = objectsIn(objectsIn(body.tools).map((one) => one.function));
  return {
    model: body.model,
    messages,
    stream: body.stream === true,
    wantsUsage: isFields(body.stream_options) && body.stream_options.include_usage === true,
    wantsJson: isFields(body.response_format) && body.response_format.type !== "text",
    choices: typeof body.n === "number" ? body.n : 1,
    maxTokens,
    tool: tool && body.tool_choice !== "none" ? String(tool.name) : undefined,
    continuesLastMessage,
  };
}

/** Every call must be whole, have an id of its own, and be answered before the conversation goes on. */
function checkHistory(messages: Fields[]): void {
  if (messages.length === 0) throw new Refusal(400, "At least one message is required.", "messages");
  const unanswered = new Set<unknown>();
  for (const [at, message] of messages.entries()) {
    const refusal = (why: string) => new Refusal(400, why, `messages[${at}]`);
    if (!ROLES.includes(String(message.role))) throw refusal("The role is unknown.");
    if (message.role === "tool") {
      if (!unanswered.delete(message.tool_call_id)) throw refusal("This result answers no open call.");
      continue;
    }
    if (unanswered.size > 0) throw refusal("A call before this message has no result.");
    const calls = objectsIn(message.tool_calls);
    if (message.role === "assistant" && calls.length === 0 && textOf(message) === "") {
      throw refusal("An assistant message needs content or calls.");
    }
    for (const { id, function: called } of calls) {
      if (!id || unanswered.has(id)) throw refusal("Each call needs an id of its own.");
      if (!isFields(called) || !called.name || !isFields(parseBody(String(called.arguments)))) {
        throw refusal("A call needs a name, and a JSON object as its arguments.");
      }
      unanswered.add(id);
    }
  }
  if (unanswered.size > 0) throw new Refusal(400, "The last call has no result.", "messages");
}

export function textOf({ content }: Fields): string {
  if (typeof content === "string") return content;
  return objectsIn(content)
    .map(({ text }) => text ?? "")
    .join("");
}
