/** Sends one request straight to the Messages API, and builds the blocks that it streams. */
import { asArray, asObject, asString, type JsonObject, parseObject } from "../../../core/json/value.ts";
import type { Connections } from "../../../upstream/connections.ts";
import { exchange } from "../exchange.ts";

export interface Recording {
  /** Unset if the upstream never answered. */
  status?: number;
  /** Only finished blocks. */
  blocks: JsonObject[];
  stop?: string;
  container?: string;
  failure?: string;
}

export interface Target {
  upstream: Connections;
  key: string;
}

/** Closes the connection once the blocks so far are `enough`, so that no more is paid for than is needed. */
export async function record(
  { upstream, key }: Target,
  body: JsonObject,
  enough: (blocks: JsonObject[]) => boolean = () => false,
): Promise<Recording> {
  const seen: Recording = { blocks: [] };
  let block: JsonObject = {};
  let input = "";
  let finished = false;

  function read(event: JsonObject): boolean {
    const delta = asObject(event.delta) ?? {};
    if (event.type === "error") seen.failure = errorIn(event);
    if (event.type === "content_block_start") [block, input] = [{ ...asObject(event.content_block) }, ""];
    if (event.type === "content_block_delta") {
      input += asString(delta.partial_json) ?? "";
      apply(delta, block);
    }
    if (event.type === "content_block_stop")
      seen.blocks.push(input ? { ...block, input: parseObject(input) } : block);
    if (event.type === "message_delta") {
      seen.stop = asString(delta.stop_reason);
      seen.container = asString(asObject(delta.container)?.id);
    }
    finished = event.type === "error" || event.type === "message_stop" || enough(seen.blocks);
    return finished;
  }

  const { status, failure } = await exchange(upstream, {
    method: "POST",
    path: "/v1/messages",
    headers: { "anthropic-version": "2023-06-01", "x-api-key": key },
    body: { ...body, stream: true },
    enough: read,
    describeRefusal: (refused) => `${refused.status}, ${errorIn(refused.body)}`,
  });
  if (finished) return { ...seen, status };
  return { ...seen, status, failure: status && status < 300 ? "Its stream broke off." : failure };
}

function apply(delta: JsonObject, block: JsonObject): void {
  if (delta.type === "text_delta") block.text = `${block.text}${delta.text}`;
  if (delta.type === "thinking_delta") block.thinking = `${block.thinking}${delta.thinking}`;
  if (delta.type === "signature_delta") block.signature = delta.signature;
  if (delta.type === "citations_delta") block.citations = [...asArray(block.citations), delta.citation];
}

function errorIn(body: JsonObject | undefined): string {
  const error = asObject(body?.error);
  return error ? `${error.type}: ${error.message}` : "not in the shape of Anthropic's errors";
}
