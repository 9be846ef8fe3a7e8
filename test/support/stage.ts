/** Simulators, scripted upstreams and in-process gateways that close themselves when the test ends. */
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import OpenAI from "openai";
import { onTestFinished } from "vitest";
import { loadConfig } from "../../src/config/config.ts";
import { startGateway } from "../../src/server/gateway.ts";
import { defaultTask } from "../../src/simulator/supervisor/script.ts";
import { startSimulator } from "../../src/simulator/supervisor/simulator.ts";
import { DEFAULT_SWITCHES } from "../../src/simulator/supervisor/switches.ts";
import { createLogger } from "../../src/telemetry/log.ts";
import { clientOf } from "./client.ts";

export const SECRET = "a-secret-of-more-than-thirty-two-characters";

export async function simulator(options = {}) {
  const requests = [];
  const holds = [];
  const started = await startSimulator({
    ...options,
    onInvocation(invocation) {
      requests.push(Object.assign(invocation, { closed: once(invocation.response, "close") }));
      return options.onInvocation?.(invocation, requests.length);
    },
    async beforeEvent(event, invocation) {
      const hold = holds.find((one) => one.left > 0 && one.matches(event, invocation));
      if (hold) await hold.enter(invocation);
      await options.beforeEvent?.(event, invocation);
    },
  });
  onTestFinished(() => started.close());
  return {
    ...started,
    ...clientOf(started.url),
    requests,
    /** Stops the agent just before each of the next `times` events that match, until it is released. */
    hold(matches, times = 1) {
      const [reached, released] = [gate(), gate()];
      const hold = {
        matches,
        left: times,
        enter(invocation) {
          if (--hold.left === 0) reached.open(invocation);
          return released.opened;
        },
      };
      holds.push(hold);
      const release = () => {
        hold.left = 0;
        released.open();
      };
      return { reached: reached.opened, release };
    },
    /** All that a whole answer to this prompt says. */
    whole(prompt = "Q3?") {
      const task = options.task?.(prompt) ?? defaultTask(prompt, { ...DEFAULT_SWITCHES, ...options });
      return [...task.steps.flatMap((step) => [step.say, step.result]), task.answer];
    },
    stepsRun: (prompt = "Q3?") =>
      started.calls.filter((call) => call.prompt === prompt).map((call) => call.step),
  };
}

/** Moments in the default task, for `hold`. */
export const at = {
  delta: (step) => (event) => event.delta === "checking " && event.step === step,
  toolResult: (step) => (event) => event.item?.type === "function_call_output" && event.step === step,
  answerDelta: (event) => event.delta === "answer ",
  done: (event) => event === "[DONE]",
};

export function gate() {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return { open, opened };
}

export async function gateway(upstream, env = {}, parts = {}) {
  const logs = [];
  const config = loadConfig({ UPSTREAM_URL: upstream.url, PORT: "0", THROUGHLINE_DRAIN: "0s", ...env });
  const log = createLogger("debug", { write: (line) => logs.push(JSON.parse(line)) });
  const started = await startGateway(config, { log, ...parts });
  let stopping;
  const stop = () => {
    stopping ??= started.stop();
    return stopping;
  };
  onTestFinished(stop);
  return { ...started, ...clientOf(started.url), logs, stop };
}

export async function stage(options = {}, env = {}) {
  const upstream = await simulator(options);
  return { upstream, proxy: await gateway(upstream, env) };
}

export const openaiOf = ({ url }, options = {}) =>
  new OpenAI({ baseURL: `${url}/serving-endpoints`, apiKey: "ada", maxRetries: 0, ...options });

export async function listen(server) {
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket.on("close", () => sockets.delete(socket))));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cut = () => {
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(() => {
    server.close();
    cut();
  });
  const { port } = server.address();
  return { url: `http://127.0.0.1:${port}`, port, server, sockets, cut };
}

/**
 * An upstream that answers its requests in turn, the last reply for ever. A reply is a list of events
 * or a function of the response, for whatever the simulator is too well-behaved to do.
 */
export async function scripted(...replies) {
  const requests = [];
  const server = createServer(async (request, response) => {
    if (request.url.includes("/scim/")) return response.writeHead(404).end();
    const bytes = await buffer(request).catch(() => Buffer.alloc(0));
    const seen = {
      method: request.method,
      url: request.url,
      headers: request.headers,
      bytes,
      text: bytes.toString(),
    };
    requests.push(Object.defineProperty(seen, "body", { get: () => JSON.parse(seen.text) }));
    const reply = replies[Math.min(requests.length, replies.length) - 1];
    return Array.isArray(reply) ? streaming(response).end(sse(...reply)) : reply(response, seen);
  });
  return { ...(await listen(server)), requests };
}

export const streaming = (response) => response.writeHead(200, { "content-type": "text/event-stream" });

export const sse = (...events) =>
  events.map((event) => `data: ${typeof event === "string" ? event : JSON.stringify(event)}\n\n`).join("");

export const status =
  (code, body = "", headers = {}) =>
  (response) =>
    response
      .writeHead(code, { "content-type": "application/json", ...headers })
      .end(typeof body === "string" ? body : JSON.stringify(body));

/** Sends the events and then breaks the connection. */
export const cutAfter =
  (...events) =>
  (response) =>
    streaming(response).write(`: start\n\n${sse(...events)}`, () => response.destroy());

export const done = (item, extra = {}) => ({
  type: "response.output_item.done",
  item,
  id: "resp_upstream",
  ...extra,
});
export const delta = (text, id = "m", extra = {}) => ({
  type: "response.output_text.delta",
  item_id: id,
  delta: text,
  ...extra,
});
export const message = (text, id = "m") => ({
  type: "message",
  id,
  role: "assistant",
  content: [{ type: "output_text", text }],
});
export const call = (id) => ({
  type: "function_call",
  id: `fc_${id}`,
  call_id: id,
  name: "query",
  arguments: "{}",
});
export const checkpoint = (id = "continue_1") => ({ type: "task_continue_request", id, step: 1 });
export const DONE = "[DONE]";

/** A first leg that gets somewhere, and a last one. */
export const FIRST_LEG = [done(message("one", "m1")), done(checkpoint()), DONE];
export const LAST_LEG = [done(message("two", "m2")), DONE];
