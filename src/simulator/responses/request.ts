/** Reads the body of a request that creates a response. */
import { type Fields, isFields, objectsIn } from "../json.ts";
import { Refusal } from "../model-api.ts";

export interface CreateRequest {
  model: string;
  /** The last thing that the user said. */
  prompt: string;
  /** The function to call, if the client has one and has sent no result yet. */
  tool?: string;
  stream: boolean;
  background: boolean;
  store: boolean;
  previous?: string;
}

export function readCreate(body: unknown): CreateRequest {
  if (!isFields(body)) throw new Refusal(400, "The body must be a JSON object.", null, "invalid_json");
  const input = objectsIn(body.input);
  const said = typeof body.input === "string" ? body.input : input.findLast(isFromUser)?.content;
  const tool = objectsIn(body.tools).find(({ type }) => type === "function");
  const answered = input.some(({ type }) => type === "function_call_output");
  return {
    model: typeof body.model === "string" ? body.model : "agent",
    prompt: typeof said === "string" ? said : textOf(objectsIn(said)),
    tool: tool && !answered ? String(tool.name) : undefined,
    stream: body.stream === true,
    background: body.background === true,
    store: body.store !== false,
    previous: typeof body.previous_response_id === "string" ? body.previous_response_id : undefined,
  };
}

const isFromUser = ({ role }: Fields) => role === "user";

const textOf = (parts: Fields[]) => parts.map(({ text }) => text ?? "").join(" ");
