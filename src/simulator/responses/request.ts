/** Reads the body of a create, and says how a request is refused. */

export type Fields = Record<string, unknown>;

export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly param: string | null = null,
    readonly code: string | null = null,
  ) {
    super(message);
  }
}

export interface Create {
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

const isFields = (value: unknown): value is Fields =>
  typeof value === "object" && value !== null && !Array.isArray(value);

const listOf = (value: unknown): Fields[] => (Array.isArray(value) ? value.filter(isFields) : []);

export function readCreate(body: unknown): Create {
  if (!isFields(body)) throw new Refusal(400, "The body must be a JSON object.", null, "invalid_json");
  const input = listOf(body.input);
  const said = typeof body.input === "string" ? body.input : input.findLast(isFromUser)?.content;
  const tool = listOf(body.tools).find(({ type }) => type === "function");
  const answered = input.some(({ type }) => type === "function_call_output");
  return {
    model: typeof body.model === "string" ? body.model : "agent",
    prompt: typeof said === "string" ? said : textOf(listOf(said)),
    tool: tool && !answered ? String(tool.name) : undefined,
    stream: body.stream === true,
    background: body.background === true,
    store: body.store !== false,
    previous: typeof body.previous_response_id === "string" ? body.previous_response_id : undefined,
  };
}

const isFromUser = ({ role }: Fields) => role === "user";

const textOf = (parts: Fields[]) => parts.map(({ text }) => text ?? "").join(" ");
