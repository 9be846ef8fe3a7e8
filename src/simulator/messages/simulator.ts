/** A strict stand-in for Anthropic's Messages API. It shares no protocol logic with the gateway. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { buffer } from "node:stream/consumers";
import { type Address, parseBody, type Serving, startServing } from "../serving.ts";
import { nextLeg } from "./progress.ts";
import { type Fault, type Received, Reply } from "./reply.ts";
import { InvalidRequest, isFields, readMessages, readRequest } from "./request.ts";
import { checkHistory } from "./rules.ts";
import { DEFAULT_SWITCHES, type Switches } from "./switches.ts";
import { eventsOf, messageOf } from "./wire.ts";

export { ANSWER, OTHER_WORDS, SHORT_ANSWER } from "./script.ts";

export interface MessagesSimulatorOptions extends Partial<Switches>, Address {
  /** False leaves `requests` empty, for a process that runs for long. */
  keepsRequests?: boolean;
  /** Asked about each request for a message, which `index` counts from 0. */
  fault?(request: Received, index: number): Fault | undefined | Promise<Fault | undefined>;
}

export interface MessagesSimulator extends Serving {
  requests: Received[];
}

const MAX_REQUEST_BYTES = 32 * 1024 * 1024;

const BATCH = { id: "msgbatch_1", type: "message_batch", processing_status: "in_progress" };

export async function startMessagesSimulator(
  options: MessagesSimulatorOptions = {},
): Promise<MessagesSimulator> {
  const switches = { ...DEFAULT_SWITCHES, ...options };
  const requests: Received[] = [];
  let count = 0;

  async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const bytes = await buffer(request);
    const { url: path = "", headers } = request;
    const text = bytes.toString();
    const received = { path, headers, text, body: parseBody(text), status: 0, sent: Buffer.alloc(0) };
    if (options.keepsRequests !== false) requests.push(received);
    const reply = new Reply(response, received);
    const { asked, body, version } = asAnthropicRequest(request, received.body);
    const fault = asked === "POST /v1/messages" ? await options.fault?.(received, count++) : undefined;
    reply.fault = fault;
    if (fault && "status" in fault) {
      return reply.refuse(fault.status, fault.type ?? "api_error", "The API said no.", fault.headers);
    }
    if (bytes.length > MAX_REQUEST_BYTES) {
      return reply.refuse(413, "request_too_large", "Request exceeds the maximum allowed number of bytes.");
    }
    if (!headers["x-api-key"] && !/^Bearer \S/i.test(headers.authorization ?? "")) {
      return reply.refuse(401, "authentication_error", "x-api-key header is required");
    }
    try {
      if (!version) throw new InvalidRequest("anthropic-version: header is required");
      await route(asked, body, reply, {
        ...switches,
        afterQuote: fault?.afterQuote ?? switches.afterQuote,
      });
    } catch (error) {
      if (!(error instanceof InvalidRequest)) throw error;
      await reply.refuse(400, "invalid_request_error", error.message);
    }
  }

  return { ...(await startServing(options, serve)), requests };
}

const VERTEX_PATH = /\/publishers\/anthropic\/models\/([^/]+):(?:streamRawPredict|rawPredict)$/;

/**
 * Rewrites another host's request as Anthropic's own API would get it. Foundry and Databricks put a prefix
 * before the path. Vertex has the model in the path and the version in the body.
 */
function asAnthropicRequest({ method, url = "", headers }: IncomingMessage, body: unknown) {
  const path = url.replace(/\?.*/, "");
  const model = VERTEX_PATH.exec(path)?.[1];
  if (!model || !isFields(body)) {
    const asked = `${method} ${path.replace(/^.*\/messages(?=\/|$)/, "/v1/messages")}`;
    return { asked, body, version: headers["anthropic-version"] };
  }
  const asked = `${method} /v1/messages${model === "count-tokens" ? "/count_tokens" : ""}`;
  return { asked, body: { ...body, model }, version: body.anthropic_version };
}

function route(asked: string, body: unknown, reply: Reply, switches: Switches): Promise<void> {
  switch (asked) {
    case "POST /v1/messages": {
      const request = readRequest(body);
      checkHistory(request, switches);
      const message = messageOf(nextLeg(request, switches), request, switches);
      return request.stream ? reply.stream(eventsOf(message, request), switches) : reply.whole(message);
    }
    case "POST /v1/messages/count_tokens":
      return reply.json({ input_tokens: Math.ceil(JSON.stringify(readMessages(body)).length / 4) });
    case "POST /v1/messages/batches":
    case `GET /v1/messages/batches/${BATCH.id}`:
      return reply.json(BATCH);
    case "GET /v1/messages/batches":
      return reply.json({ data: [BATCH], has_more: false, first_id: BATCH.id, last_id: BATCH.id });
    default:
      return reply.refuse(404, "not_found_error", "Not found");
  }
}
