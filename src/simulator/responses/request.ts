/** Reads the body of a request that creates a response. */
import { type Fields, isFields, objectsIn } from "../json.ts";
import { Refusal } from "../model-api.ts";
import { isFromUser } from "./stateless-rules.ts";

export interface CreateRequest {
  model: string;
  /** The last thing that the user said. */
  prompt: string;
  /** The function to call, if the client has one and has sent no result yet. */
  tool?: string;
  input: Fields[];
  tools: Fields[];
  wantsSummary: boolean;
  wantsJson: boolean;
  stream: boolean;
  background: boolean;
  store: boolean;
  previous?: string;
}

export function readCreate(body: unknown): CreateRequest {
  if (!isFields(body)) throw new Refusal(400, "The body must be a JSON object.", null, "invalid_json");
  const input = objectsIn(body.input);
  const asked = input.findLast((item) => isFromUser(item) && quoteIn(item) === undefined);
  const tools = objectsIn(body.tools);
  const format = isFields(body.text) && isFields(body.text.format) ? body.text.format.type : "text";
  const tool = tools.find(({ type }) => type === "function");
  const answered = input.some(({ type }) => type === "function_call_output");
  return {
    model: typeof body.model === "string" ? body.model : "agent",
    prompt: typeof body.input === "string" ? body.input : textOf(asked ?? {}),
    tool: tool && !answered ? String(tool.name) : undefined,
    input,
    tools,
    wantsSummary: isFields(body.reasoning) && Boolean(body.reasoning.summary),
    wantsJson: format !== "text",
    stream: body.stream === true,
    background: body.background === true,
    store: body.store !== false,
    previous: typeof body.previous_response_id === "string" ? body.previous_response_id : undefined,
  };
}

export function textOf({ content }: Fields): string {
  if (typeof content === "string") return content;
  return objectsIn(content)
    .map(({ text }) => text ?? "")
    .join("");
}

/** The words that a user's message asks the model to repeat before it goes on with a text that was cut off. */
export function quoteIn(item: Fields): string | undefined {
  return isFromUser(item) ? /<end>(.*)<\/end>/s.exec(textOf(item))?.[1] : undefined;
}
