/** The simulated upstream that resumes by cursor, behind a gateway. */
import { createServer } from "node:http";
import OpenAI from "openai";
import { onTestFinished } from "vitest";
import { startBackgroundSimulator } from "../../src/simulator/responses/simulator.ts";
import { collect } from "./client.ts";
import { gate, gateway, listen, sse, status, streaming } from "./stage.ts";

export const KIND = { UPSTREAM_KIND: "openai" };
export const ASKING = { model: "gpt", input: "Q" };
export const WITH_TOOL = { ...ASKING, tools: [{ type: "function", name: "weather", parameters: {} }] };

export async function background(options = {}) {
  const started = await startBackgroundSimulator(options);
  onTestFinished(() => started.close());
  return started;
}

export const openaiAt = ({ url }, options = {}) =>
  new OpenAI({
    baseURL: `${url}/v1`,
    apiKey: "ada",
    maxRetries: 0,
    defaultQuery: { "api-version": "1" },
    ...options,
  });

export async function backgroundStage(options = {}, env = {}) {
  const upstream = await background(options);
  const proxy = await gateway(upstream, { ...KIND, ...env });
  return { upstream, proxy, direct: openaiAt(upstream), client: openaiAt(proxy) };
}

export const eventsOf = (client, request = ASKING) =>
  collect(client.responses.create({ ...request, stream: true }));

export const deltasIn = (events, type = "response.output_text.delta") =>
  events.flatMap((event) => (event.type === type ? event.delta : [])).join("");

/** What a client makes of a stream: without ids, times and numbers, and with the deltas of a text as one. */
export function gistOf(events) {
  const varies = /^(id|item_id|call_id|response_id|created_at|sequence_number|obfuscation|logprobs)$/;
  const plain = JSON.parse(JSON.stringify(events, (key, value) => (varies.test(key) ? undefined : value)));
  const gist = [];
  for (const event of plain.filter(({ type }) => type !== "keepalive")) {
    if (event.delta !== undefined && gist.at(-1)?.type === event.type) gist.at(-1).delta += event.delta;
    else
      gist.push(
        event.type === "response.created" || event.type === "response.in_progress" ? event.type : event,
      );
  }
  return gist;
}

/** Options that hold the work before the event with this number. */
export function holding(number) {
  const [reached, released] = [gate(), gate()];
  const beforeEvent = ({ sequence_number }) => {
    if (sequence_number !== number) return undefined;
    reached.open();
    return released.opened;
  };
  return { beforeEvent, reached: reached.opened, release: released.open };
}

/** Whether the SDK threw this for a broken connection, before the status or after it. */
export const isBreak = (error) =>
  error instanceof OpenAI.APIConnectionError || error?.message === "terminated";

/** The pieces of a stream that is written by hand. */
export const wire = {
  part: (text) => ({ type: "output_text", text, annotations: [] }),
  message: (id, text) => ({
    type: "message",
    id,
    role: "assistant",
    status: "completed",
    content: [wire.part(text)],
  }),
  call: (id, name = "f") => ({ type: "function_call", id, call_id: `call_${id}`, name, arguments: "{}" }),
  response: (status, output = [], more = {}) => ({
    id: "resp_1",
    object: "response",
    status,
    output,
    ...more,
  }),
  event: (name, response) => ({ type: `response.${name}`, response }),
  added: (output_index, item) => ({ type: "response.output_item.added", output_index, item }),
  done: (output_index, item) => ({ type: "response.output_item.done", output_index, item }),

  /** The events of a whole item. A message has a delta for each word. */
  item(output_index, item, content_index = 0) {
    const about = { output_index, item_id: item.id };
    if (item.type !== "message") return [wire.added(output_index, item), wire.done(output_index, item)];
    const [part] = item.content;
    const inPart = (name, more) => ({ type: `response.${name}`, ...about, content_index, ...more });
    return [
      wire.added(output_index, { ...item, status: "in_progress", content: [] }),
      inPart("content_part.added", { part: wire.part("") }),
      ...part.text.split(/(?<= )/).map((delta) => inPart("output_text.delta", { delta })),
      inPart("output_text.done", { text: part.text }),
      inPart("content_part.done", { part }),
      wire.done(output_index, item),
    ];
  },

  /** `fields` are those of its response. */
  lifecycle: (items, fields = {}) => [
    wire.event("created", wire.response("in_progress", [], fields)),
    wire.event("in_progress", wire.response("in_progress", [], fields)),
    ...items.flatMap((item, at) => wire.item(at, item)),
    wire.event("completed", wire.response("completed", items, fields)),
  ],

  numbered: (events, more = {}) =>
    events.map((event, at) =>
      typeof event === "string" ? event : { ...event, ...more, sequence_number: at },
    ),
};

/** Sends the events, and then ends the body, resets the connection or leaves it open. */
export const sending =
  (events, how = "end") =>
  (reply) =>
    streaming(reply).write(sse(...events), () => {
      if (how === "end") reply.end();
      if (how === "reset") reply.destroy();
    });

/** An upstream with a handler for each sort of request. It answers 404 to the others. */
export async function handWritten(handlers, env = {}) {
  const asked = [];
  const server = createServer((request, reply) => {
    const { method, url } = request.resume();
    const gets = url.includes("stream=true") ? "stream" : "poll";
    const what = method === "GET" ? gets : url.includes("/cancel") ? "cancel" : "create";
    asked.push(what);
    (handlers[what] ?? status(404, { error: { message: "File Not Found" } }))(
      reply,
      new URL(url, "http://a"),
    );
  });
  const upstream = await listen(server);
  const proxy = await gateway(upstream, { ...KIND, ...env });
  return { asked, upstream, server, proxy, direct: openaiAt(upstream), client: openaiAt(proxy) };
}

/** All that a client sees of a stream: its events, and how it ends. */
export async function viewOf(client, request = ASKING) {
  const events = [];
  try {
    for await (const event of await client.responses.create({ ...request, stream: true })) events.push(event);
    return { events, ending: "end" };
  } catch (error) {
    return { events, ending: isBreak(error) ? "break" : (error.error ?? error.name) };
  }
}
