/** Runs with `store: false` on the pure core, against the simulator, and the real clients that read them. */
import { createOpenAI } from "@ai-sdk/openai";
import { Agent, OpenAIProvider, Runner, tool } from "@openai/agents";
import { jsonSchema, stepCountIs, streamText } from "ai";
import OpenAI from "openai";
import { expect } from "vitest";
import { background } from "./background.ts";
import { collect, DELTA, itemsIn, rises, sequenceOf, textOf } from "./client.ts";
import { eventsIn, everyEvent, fetchOf, openaiRun, playRun, remembering, served } from "./whole-run.ts";

const PARAMETERS = {
  type: "object",
  properties: { city: { type: "string" } },
  required: ["city"],
  additionalProperties: false,
};

export const STATELESS = {
  model: "gpt",
  input: [{ role: "user", content: "Q" }],
  store: false,
  stream: true,
};
export const WITH_CALLS = {
  ...STATELESS,
  tools: [{ type: "function", name: "weather", parameters: PARAMETERS }],
};

/** `death` is that of the replica, behind an edge. */
export const BREAKS = ["reset", "end", "overload", "death"];

export const framesOf = (text) => text.toString().match(/.*?\n\n/gs) ?? [];

export const statelessRun = (body, { hold = "auto", viaEdge = false, env = {} } = {}) => ({
  ...openaiRun(body, { THROUGHLINE_HOLD: hold, ...env }),
  spec: { streams: true, viaEdge },
});

/**
 * `play` runs a request with one fault for each of its first legs: `{ how, after }` breaks the leg after so
 * many events, `afterQuote` is the simulator's switch, and `rewrite` changes each of the leg's events.
 */
export async function statelessModel() {
  const fault = ({ path }) => JSON.parse(new URL(path, "http://a").searchParams.get("fault"));
  const simulator = await background({ fault, keepsRequests: false });
  const ask = remembering(served(simulator));

  async function replyTo(request, leg, { how, after, afterQuote, rewrite, status } = {}) {
    // With the leg's number in its path, a leg that is sent again gets new ids, as it would from OpenAI.
    const own = { leg, afterQuote, status, errorAfter: how === "overload" ? after : undefined };
    const reply = await ask({
      ...request,
      path: `${request.path}?fault=${encodeURIComponent(JSON.stringify(own))}`,
    });
    const edit = (_, data) => `data: ${JSON.stringify(rewrite(JSON.parse(data)))}`;
    const bytes = rewrite ? Buffer.from(reply.bytes.toString().replace(/^data: (.*)/gm, edit)) : reply.bytes;
    if (!how || how === "overload") return { ...reply, bytes };
    return { ...reply, bytes: bytes.subarray(0, everyEvent(bytes)[after]), ending: how };
  }

  async function play(body, faults = [], options = {}) {
    const legs = [];
    const viaEdge = faults.some(({ how }) => how === "death");
    const run = await playRun(statelessRun(body, { viaEdge, ...options }), async (request) => {
      legs.push(await replyTo(request, legs.length, faults[legs.length]));
      return legs.at(-1);
    });
    return { ...run, legs, events: run.reply.status === 200 ? eventsIn(run.reply) : [] };
  }

  /** Calls `check` with a break before each event of the request's unbroken answer, and with all those events. */
  async function atEveryCut(body, how, check) {
    const { events } = await play(body);
    for (const after of events.keys()) {
      try {
        await check({ how, after }, events);
      } catch (error) {
        error.message = `With ${how} before event ${after}, ${events[after].type}: ${error.message}`;
        throw error;
      }
    }
  }

  /** A client's `fetch`, whose first request meets these faults. */
  function fetchWith(faults) {
    const left = [faults];
    return async (_, { body }) => fetchOf((await play(JSON.parse(body), left.shift())).reply)();
  }

  return { play, atEveryCut, fetchWith };
}

/** Checks that the events are one well-formed response, and returns what it says. */
export function answerIn(events) {
  const ofType = (name) => events.filter(({ type }) => type === `response.${name}`);
  const items = itemsIn(events);
  const places = (name) => ofType(name).map(({ output_index, item }) => [output_index, item.id]);
  const dense = items.map(({ id }, index) => [index, id]);
  const responses = events.flatMap(({ response }) => response ?? []);
  expect(events.flatMap(({ type, response, error }) => (response || error ? type : []))).toEqual([
    "response.created",
    "response.in_progress",
    "response.completed",
  ]);
  expect(new Set(responses.map(({ id }) => id)).size).toBe(1);
  expect([places("output_item.added"), places("output_item.done")]).toEqual([dense, dense]);
  expect(events.filter(({ item_id, output_index }) => item_id && items[output_index].id !== item_id)).toEqual(
    [],
  );
  expect(rises(sequenceOf(events))).toBe(true);
  expect(responses.at(-1).output).toEqual(items);
  const text = textIn(items);
  expect(deltasOf(events, DELTA)).toBe(text);
  const calls = callsIn(items);
  expect(deltasOf(events, "response.function_call_arguments.delta")).toBe(calls.join(""));
  return { text, calls };
}

const deltasOf = (events, type) =>
  events.flatMap((event) => (event.type === type ? event.delta : [])).join("");
const textIn = (items) => items.flatMap((item) => (item.type === "message" ? textOf(item) : [])).join("");
const callsIn = (items) => items.flatMap((item) => (item.type === "function_call" ? item.arguments : []));

/** The input for the turn after these items. */
export function inputAfter({ input }, items) {
  const outputs = items.flatMap(({ type, call_id }) =>
    type === "function_call" ? { type: "function_call_output", call_id, output: "Sunny" } : [],
  );
  return [...input, ...items, ...(outputs.length > 0 ? outputs : [{ role: "user", content: "More" }])];
}

const openaiWith = (fetch) =>
  new OpenAI({ apiKey: "ada", baseURL: "http://gateway.test/v1", maxRetries: 0, fetch });

const openaiLoop = (answer) => async (fetch) => {
  const { responses } = openaiWith(fetch);
  const first = await answer(responses, WITH_CALLS);
  const second = await answer(responses, { ...WITH_CALLS, input: inputAfter(WITH_CALLS, first) });
  return { text: textIn([...first, ...second]), calls: callsIn(first) };
};

/** Each takes two turns through `fetch`, and returns all the text that it showed and the calls that it ran. */
export const TOOL_LOOPS = {
  "openai, iterating": openaiLoop(async (responses, body) => itemsIn(await collect(responses.create(body)))),
  "openai's stream helper": openaiLoop(
    async (responses, body) => (await responses.stream(body).finalResponse()).output,
  ),

  async "the Agents SDK"(fetch) {
    const calls = [];
    const execute = (input) => String(calls.push(JSON.stringify(input)));
    const tools = [tool({ name: "weather", description: "", parameters: PARAMETERS, execute })];
    const modelProvider = new OpenAIProvider({ openAIClient: openaiWith(fetch) });
    const agent = new Agent({ name: "a", model: "gpt", tools, modelSettings: { store: false } });
    const result = await new Runner({ modelProvider, tracingDisabled: true }).run(agent, "Q", {
      stream: true,
    });
    const text = (await collect(result.toTextStream())).join("");
    await result.completed;
    return { text, calls };
  },

  async "the AI SDK"(fetch) {
    const [calls, errors] = [[], []];
    const execute = (input) => calls.push(JSON.stringify(input));
    const result = streamText({
      model: createOpenAI({ apiKey: "ada", baseURL: "http://gateway.test/v1", fetch })("gpt-5"),
      prompt: "Q",
      tools: { weather: { inputSchema: jsonSchema(PARAMETERS), execute } },
      providerOptions: { openai: { store: false } },
      stopWhen: stepCountIs(2),
      maxRetries: 0,
      onError: ({ error }) => errors.push(error),
    });
    const text = (await collect(result.textStream)).join("");
    if (errors.length > 0) throw errors[0];
    return { text, calls };
  },
};
