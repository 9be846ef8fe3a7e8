/** The simulated upstream that resumes by cursor, behind a gateway. */
import OpenAI from "openai";
import { onTestFinished } from "vitest";
import { startBackgroundSimulator } from "../../src/simulator/background/simulator.ts";
import { collect } from "./client.ts";
import { gate, gateway } from "./stage.ts";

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
