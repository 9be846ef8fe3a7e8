/** A strict stand-in for a Chat Completions server, such as vLLM. It shares no protocol logic with the gateway. */
import { isFields } from "../json.ts";
import { type ModelApiOptions, Refusal, startModelApi } from "../model-api.ts";
import { errorBody, headers } from "../openai.ts";
import type { Received, Reply } from "../reply.ts";
import { type ChatFault, sendStream, sendWhole } from "./reply.ts";
import { readRequest } from "./request.ts";
import { answerTo } from "./script.ts";
import { DEFAULT_SWITCHES, type Switches } from "./switches.ts";

export { ANSWER, CALL_ARGUMENTS, JSON_ANSWER, REASONING, TEXT_BEFORE_CALLS } from "./script.ts";

type Options = Partial<Switches> & ModelApiOptions<ChatFault>;

/** Databricks puts the name of a serving endpoint in the path, and Azure that of a deployment. */
const MODEL_IN_PATH = /\/(?:serving-endpoints|deployments)\/([^/]+)\/(?:invocations|chat\/completions)$/;

export function startChatSimulator(options: Options = {}) {
  const switches = { ...DEFAULT_SWITCHES, ...options };
  return startModelApi<ChatFault>(
    { ...options, fault: options.fault ?? faultsFrom(switches) },
    {
      headers,
      errorBody,
      takesFault: isCompletion,
      serve: (request, reply, fault) => serve(request, reply, fault, switches),
    },
  );
}

const pathOf = ({ path }: Received) => path.replace(/\?.*/, "");

function isCompletion(request: Received): boolean {
  const path = pathOf(request);
  return request.method === "POST" && (path.endsWith("/chat/completions") || MODEL_IN_PATH.test(path));
}

function bodyWithModel(request: Received) {
  const model = MODEL_IN_PATH.exec(pathOf(request))?.[1];
  return isFields(request.body) ? { model, ...request.body } : undefined;
}

async function serve(received: Received, reply: Reply, fault: ChatFault, switches: Switches): Promise<void> {
  if (received.method === "GET" && pathOf(received).endsWith("/models")) {
    return reply.json({ object: "list", data: [{ id: "simulated", object: "model" }] });
  }
  if (!isCompletion(received)) throw new Refusal(404, "Not found");
  const request = readRequest(bodyWithModel(received));
  const { afterQuote = switches.afterQuote, prefix = switches.prefix } = fault;
  const answer = answerTo(request, { ...switches, afterQuote, prefix });
  if (request.stream) return sendStream(reply, request, answer, fault, switches);
  return sendWhole(reply, request, answer, fault);
}

/** The faults that the `breaks` switches ask for. */
function faultsFrom(switches: Switches): Options["fault"] {
  const { breaks, breaksAfter, breaksEvery, breaksModel, breaksWithStatus } = switches;
  let count = 0;
  return (request) => {
    const body = bodyWithModel(request);
    if (breaksModel !== "*" && body?.model !== breaksModel) return undefined;
    if (count++ % Math.max(breaksEvery, 1) !== 0) return undefined;
    const cutAfter = isFields(request.body) && request.body.stream === true ? breaksAfter : 0;
    return {
      never: undefined,
      reset: { cutAfter, how: "reset" as const },
      end: { cutAfter, how: "end" as const },
      abort: { abortAfter: breaksAfter },
      stall: { holdAfter: breaksAfter },
      error: { errorAfter: breaksAfter },
      status: { status: breaksWithStatus },
    }[breaks];
  };
}
