/** A stand-in for a Databricks Supervisor Agent endpoint. It shares no protocol logic with the gateway. */
import { randomUUID } from "node:crypto";
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { buffer } from "node:stream/consumers";
import { type Address, type Serving, startServing } from "../serving.ts";
import { runAgent } from "./agent.ts";
import { EventStream, failPromptly, openBody } from "./body.ts";
import { EventBuilder, type WireEvent } from "./events.ts";
import { BadHistory, checkOrder, isInterruption, lastTurn, progressOf } from "./history.ts";
import { defaultTask, scriptOf, type Task, type WireItem } from "./script.ts";
import { DEFAULT_SWITCHES, type Switches } from "./switches.ts";
import { issueToken, refuse, refuseExpired, sendJson, whoAmI } from "./workspace.ts";

/** A request to the agent. */
export interface Invocation {
  url: string;
  headers: IncomingHttpHeaders;
  text: string;
  history: WireItem[];
  prompt: string;
  response: ServerResponse;
}

export interface ToolCall {
  prompt: string;
  step: number;
  callId: string;
}

export interface SimulatorOptions extends Partial<Switches>, Address {
  task?(prompt: string): Task;
  /** Called for each request to the agent. If the hook answers the request, the agent does not run. */
  onInvocation?(invocation: Invocation): void | Promise<void>;
  /** Awaited before each event, and before `[DONE]`. May break the connection. */
  beforeEvent?(event: WireEvent | "[DONE]", invocation: Invocation): void | Promise<void>;
  onCall?(call: ToolCall): void;
}

export interface Simulator extends Serving {
  /** The newest tool calls that the agent ran. Also served at `GET /simulator/calls`. */
  calls: ToolCall[];
}

interface Body {
  input?: unknown;
  messages?: unknown;
  stream?: unknown;
  databricks_options?: { long_task?: unknown; return_trace?: unknown };
}

class ClientLeft extends Error {}
class Torn extends Error {}

const CALLS_KEPT = 10_000;

const REFUSALS = {
  json: ["application/json", '{"error_code":"TEMPORARILY_UNAVAILABLE","message":"The endpoint said no."}'],
  html: ["text/html", "<html><body><h1>The endpoint said no.</h1></body></html>"],
  text: ["text/plain", "The endpoint said no."],
  empty: ["text/plain", ""],
} as const;

export async function startSimulator(options: SimulatorOptions = {}): Promise<Simulator> {
  const switches = { ...DEFAULT_SWITCHES, ...options };
  const calls: ToolCall[] = [];
  const record = (call: ToolCall) => {
    if (calls.push(call) > CALLS_KEPT) calls.shift();
    options.onCall?.(call);
  };
  let lookUps = 0;
  let outageEnd: number | undefined;
  const inOutage = () => {
    outageEnd ??= Date.now() + switches.outageMs;
    return Date.now() < outageEnd;
  };

  async function route(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const bytes = await buffer(request);
    const asked = `${request.method} ${request.url?.replace(/\/*(\?.*)?$/, "")}`;
    const endpoint = /^GET \/api\/2\.0\/serving-endpoints\/([^/]+)$/.exec(asked)?.[1];
    if (asked === "POST /oidc/v1/token") {
      return issueToken(request, response, bytes.toString(), switches.tokenMs);
    }
    if (refuseExpired(request, response)) return;
    if (asked === "GET /api/2.0/preview/scim/v2/Me") {
      if (lookUps++ >= switches.identityFailures) return whoAmI(request, response);
      return refuse(response, 429, "REQUEST_LIMIT_EXCEEDED", "Slow down.");
    }
    if (asked === "GET /simulator/calls") return sendJson(response, 200, calls);
    if (endpoint) {
      return sendJson(response, 200, {
        name: endpoint,
        task: "agent/v1/responses",
        state: { ready: "READY" },
      });
    }
    if (!/^POST .*\/(invocations|responses)$/.test(asked)) {
      return refuse(response, 404, "ENDPOINT_NOT_FOUND", "No such API.");
    }
    if (bytes.length > switches.maxRequestBytes) {
      const message = `Request size cannot exceed ${switches.maxRequestBytes} bytes.`;
      return refuse(response, 400, "BAD_REQUEST", message);
    }
    await invoke(request, response, bytes.toString(), switches, { record, inOutage });
  }

  const serving = await startServing(options, (request, response) =>
    route(request, response).catch((error) => {
      if (error instanceof Torn) return;
      const message = error instanceof BadHistory ? error.message : "Malformed request.";
      if (response.headersSent || error instanceof ClientLeft) response.destroy();
      else refuse(response, 400, "INVALID_PARAMETER_VALUE", message);
    }),
  );
  return { ...serving, calls };
}

function historyOf(body: Body, switches: Switches): WireItem[] {
  const field = body.messages === undefined ? "input" : "messages";
  const given = body[field];
  if (!Array.isArray(given) && typeof given !== "string") throw new BadHistory(`"${field}" must be a list.`);
  const history: WireItem[] = Array.isArray(given) ? given : [{ role: "user", content: given }];
  const isFollowUp = history.some((item) => item.type === "task_continue_request");
  const accepted = isFollowUp ? switches.followUpField : "input";
  if ((accepted !== "either" && accepted !== field) || (body.input && body.messages)) {
    throw new BadHistory(`The field "${field}" is not supported here.`);
  }
  return history;
}

async function invoke(
  request: IncomingMessage,
  response: ServerResponse,
  text: string,
  switches: Switches & SimulatorOptions,
  { record, inOutage }: { record(call: ToolCall): void; inOutage(): boolean },
): Promise<void> {
  const body = JSON.parse(text) as Body;
  const history = historyOf(body, switches);
  const { prompt, number, work } = lastTurn(history);
  const invocation = { url: request.url ?? "", headers: request.headers, text, history, prompt, response };
  await switches.onInvocation?.(invocation);
  if (response.headersSent || response.destroyed) return;
  if (work.length > 0 && inOutage()) return failPromptly(response, switches.outageForm);
  if (switches.refuseStatus && (switches.refuseOn === "any" || work.length > 0)) {
    const [type, refusal] = REFUSALS[switches.refuseBody];
    openBody(response, switches.refuseStatus, type, switches).end(refusal);
    return;
  }
  checkOrder(history);
  if (!switches.acceptsInterrupted && history.some(isInterruption)) {
    throw new BadHistory("Unrecognised tool output.");
  }

  const task = switches.task?.(prompt) ?? defaultTask(prompt, switches);
  const script = scriptOf(task, prompt, number, switches);
  const progress = progressOf(work, script);
  const requestId = randomUUID();
  const builder = new EventBuilder(switches);
  response.setHeader("x-request-id", requestId);
  const stream = body.stream === true ? new EventStream(response, switches) : undefined;
  const toTear = work.some((item) => item.role === "user")
    ? undefined
    : script.find(({ step, role }) => step === switches.tearStep && role === "call");

  const send = async (event: WireEvent | "[DONE]") => {
    await switches.beforeEvent?.(event, invocation);
    if (request.socket.destroyed && switches.stopsOnClose) throw new ClientLeft();
    if (stream && toTear && event !== "[DONE]" && event.item === toTear.item) {
      await stream.tear(event);
      throw new Torn();
    }
    await stream?.send(event);
  };
  const end = await runAgent({
    task,
    script,
    progress,
    switches,
    builder,
    requestId,
    longTask: body.databricks_options?.long_task === true,
    traced: body.databricks_options?.return_trace === true,
    send,
    runTool: (step, callId) => record({ prompt, step, callId }),
  });

  const after = end === "checkpoint" ? switches.afterCheckpoint : "end";
  if (!stream && end === "error") refuse(response, 500, "INTERNAL_ERROR", "The agent failed.");
  else if (!stream) sendJson(response, 200, builder.response("completed"));
  else if (after === "reset") response.destroy();
  else if (after !== "hang") {
    if (switches.sendsDone) await send("[DONE]");
    stream.end();
  }
}
