/** Reads the body of a request, and refuses one of the wrong shape. */
import { type Fields, isFields, objectsIn } from "../json.ts";
import { Refusal } from "../model-api.ts";

export type Block = Fields & { type: string };

export interface Message {
  role: "user" | "assistant";
  content: Block[];
}

export interface MessagesRequest {
  model: string;
  maxTokens: number;
  stream: boolean;
  thinks: boolean;
  /** Whether the request's `thinking` asks for the text of a thought, and not for its signature alone. */
  showsThinking: boolean;
  messages: Message[];
  container?: string;
  /** The names of the tools that the client runs itself. */
  clientTools: string[];
}

export class InvalidRequest extends Refusal {
  constructor(message: string) {
    super(400, message, null, "invalid_request_error");
  }
}

export function readRequest(body: unknown): MessagesRequest {
  if (!isFields(body)) throw new InvalidRequest("The request body must be a JSON object.");
  const { model, max_tokens: maxTokens, tools } = body;
  if (typeof model !== "string") throw new InvalidRequest("model: Field required");
  if (typeof maxTokens !== "number") throw new InvalidRequest("max_tokens: Field required");
  const container = isFields(body.container) ? body.container.id : body.container;
  const thinking = isFields(body.thinking) && body.thinking.type !== "disabled" ? body.thinking : undefined;
  return {
    model,
    maxTokens,
    stream: body.stream === true,
    thinks: thinking !== undefined,
    showsThinking: thinking !== undefined && thinking.display !== "omitted",
    messages: readMessages(body),
    container: typeof container === "string" ? container : undefined,
    clientTools: objectsIn(tools).flatMap((tool) => ("input_schema" in tool ? String(tool.name) : [])),
  };
}

export function readMessages(body: unknown): Message[] {
  const messages = isFields(body) && body.messages;
  if (!Array.isArray(messages) || messages.length === 0) {
    throw new InvalidRequest("messages: at least one message is required");
  }
  return messages.map((message: unknown, at) => {
    const { role, content } = isFields(message) ? message : ({} as Fields);
    if (role !== "user" && role !== "assistant") throw new InvalidRequest(`messages.${at}: unexpected role`);
    const blocks: unknown = typeof content === "string" ? [{ type: "text", text: content }] : content;
    if (!Array.isArray(blocks) || !blocks.every(isBlock)) {
      throw new InvalidRequest(`messages.${at}.content: must be a string or a list of blocks`);
    }
    if (blocks.length === 0) throw new InvalidRequest(`messages.${at}: content must not be empty`);
    return { role, content: blocks };
  });
}

export function textOf(blocks: Block[]): string {
  return blocks.map(({ type, text }) => (type === "text" ? text : "")).join("");
}

export const isServerResult = ({ type }: Block) => type.endsWith("_tool_result");

function isBlock(value: unknown): value is Block {
  return isFields(value) && typeof value.type === "string";
}
