/** A strict stand-in for Anthropic's Messages API. It shares no protocol logic with the gateway. */
import { isFields } from "../json.ts";
import { hasKey, type ModelApiOptions, Refusal, startModelApi } from "../model-api.ts";
import type { Received, Reply } from "../reply.ts";
import { eventsOf, messageOf, newId } from "./events.ts";
import { nextLeg } from "./progress.ts";
import { errorBody, type MessageFault, sendStream, sendWhole } from "./reply.ts";
import { InvalidRequest, readMessages, readRequest } from "./request.ts";
import { checkHistory } from "./rules.ts";
import { DEFAULT_SWITCHES, type Switches } from "./switches.ts";

export { ANSWER, BEFORE_CALLS, CALL_INPUTS, OTHER_WORDS, SHORT_ANSWER } from "./script.ts";

const MAX_REQUEST_BYTES = 32 * 1024 * 1024;

const BATCH = { id: "msgbatch_1", type: "message_batch", processing_status: "in_progress" };

export function startMessagesSimulator(options: Partial<Switches> & ModelApiOptions<MessageFault> = {}) {
  const { overloadsAfter: errorAfter } = options;
  const overloading = errorAfter && {
    fault: (_: Received, index: number) => (index % 2 ? {} : { errorAfter }),
  };
  return startModelApi<MessageFault>(
    { ...options, ...overloading },
    {
      headers: () => ({
        "request-id": newId("req"),
        "anthropic-ratelimit-requests-limit": "1000",
        "anthropic-ratelimit-requests-remaining": "999",
        "anthropic-ratelimit-tokens-limit": "2000000",
        "anthropic-ratelimit-tokens-remaining": "1999000",
      }),
      errorBody,
      takesFault: (request) => asAnthropicRequest(request).route === "POST /v1/messages",
      serve: (request, reply, fault) => serve(request, reply, fault, { ...DEFAULT_SWITCHES, ...options }),
    },
  );
}

const VERTEX_PATH = /\/publishers\/anthropic\/models\/([^/]+):(?:streamRawPredict|rawPredict)$/;

/**
 * Rewrites another host's request as Anthropic's own API would get it. Foundry and Databricks put a prefix
 * before the path. Vertex has the model in the path and the version in the body.
 */
function asAnthropicRequest({ method, path: url, headers, body }: Received) {
  const path = url.replace(/\?.*/, "");
  const model = VERTEX_PATH.exec(path)?.[1];
  if (!model || !isFields(body)) {
    const route = `${method} ${path.replace(/^.*\/messages(?=\/|$)/, "/v1/messages")}`;
    return { route, body, version: headers["anthropic-version"] };
  }
  const route = `${method} /v1/messages${model === "count-tokens" ? "/count_tokens" : ""}`;
  return { route, body: { ...body, model }, version: body.anthropic_version };
}

function serve(received: Received, reply: Reply, fault: MessageFault, switches: Switches): Promise<void> {
  const { route, body, version } = asAnthropicRequest(received);
  reply.resetsBeforeCut = true;
  if (Buffer.byteLength(received.text) > MAX_REQUEST_BYTES) {
    throw new Refusal(413, "Request exceeds the maximum allowed number of bytes.", null, "request_too_large");
  }
  if (!hasKey(received.headers, "x-api-key")) {
    throw new Refusal(401, "x-api-key header is required", null, "authentication_error");
  }
  if (!version) throw new InvalidRequest("anthropic-version: header is required");
  switch (route) {
    case "POST /v1/messages": {
      const request = readRequest(body);
      checkHistory(request, switches);
      const lines = nextLeg(request, { ...switches, afterQuote: fault.afterQuote ?? switches.afterQuote });
      const message = messageOf(lines, request, switches);
      if (!request.stream) return sendWhole(reply, message, fault);
      return sendStream(reply, eventsOf(message, request), fault, switches);
    }
    case "POST /v1/messages/count_tokens":
      return reply.json({ input_tokens: Math.ceil(JSON.stringify(readMessages(body)).length / 4) });
    case "POST /v1/messages/batches":
    case `GET /v1/messages/batches/${BATCH.id}`:
      return reply.json(BATCH);
    case "GET /v1/messages/batches":
      return reply.json({ data: [BATCH], has_more: false, first_id: BATCH.id, last_id: BATCH.id });
    default:
      throw new Refusal(404, "Not found", null, "not_found_error");
  }
}
