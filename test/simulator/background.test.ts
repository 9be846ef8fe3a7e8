import OpenAI from "openai";
import { expect, onTestFinished, test, vi } from "vitest";
import { ANSWER, startBackgroundSimulator } from "../../src/simulator/responses/simulator.ts";
import { CHATS } from "../support/sdks.ts";

const BACKGROUND = { background: true, stream: true };
const AGENT_SERVER = { flavour: "agent-server" };

async function stage(options) {
  const simulator = await startBackgroundSimulator(options);
  onTestFinished(() => simulator.close());
  const call = (method, path, body) =>
    fetch(`${simulator.url}/v1${path}${path.includes("?") ? "&" : "?"}api-version=1`, {
      method,
      headers: { "api-key": "key" },
      body: JSON.stringify(body),
    });
  const create = (more) => call("POST", "/responses", { model: "m", input: "Hi", ...BACKGROUND, ...more });
  const first = () => `/responses/${simulator.responses[0].id}`;
  return {
    ...simulator,
    call,
    create,
    poll: async () => (await call("GET", first())).json(),
    cancel: () => call("POST", `${first()}/cancel`),
    again: (after) => call("GET", `${first()}?stream=true&starting_after=${after}`),
  };
}

const parse = (text) => [...text.matchAll(/^data: (\{.*)$/gm)].map(([, data]) => JSON.parse(data));
const textIn = async (reply) => (await reply).text();
const eventsIn = async (reply) => parse(await textIn(reply));
const numbers = (events) => events.map((event) => event.sequence_number);
const types = (events) => events.map(({ type }) => type.replace("response.", ""));
const refusal = async (reply) => ({ status: (await reply).status, ...(await (await reply).json()).error });
const holding = (when) => ({ beforeEvent: (event) => when(event) && new Promise(() => {}) });
const inMidText = holding(({ delta }) => delta === " in all.");

test.each(Object.keys(CHATS))("%s accepts the stream", async (name) => {
  const say = CHATS[name](`${(await stage()).url}/v1`);
  expect([await say("Hi"), await say("Again")]).toEqual([ANSWER, ANSWER]);
});

test("a background stream is small, numbered, and can be streamed again after its end", async () => {
  const { create, again, poll, requests } = await stage();
  const events = await eventsIn(create());
  expect(types(events).slice(0, 3)).toEqual(["created", "queued", "in_progress"]);
  expect(types(events)).toContain("keepalive");
  expect(numbers(events)).toEqual([...events.keys()]);
  await textIn(create());
  expect(requests[0].sent.length).toBeLessThan(6144);
  expect(requests[1].sent.length).toBe(requests[0].sent.length);
  expect(await eventsIn(again(0))).toEqual(events.slice(1));
  expect(await poll()).toEqual(events.at(-1).response);
});

test("a task can call a function, fail, or run out of tokens", async () => {
  const { url, create } = await stage();
  const { responses } = new OpenAI({ baseURL: url, apiKey: "key" });
  const tools = [{ type: "function", name: "area" }];
  const { output } = await responses.stream({ model: "m", input: "Hi", tools }).finalResponse();
  expect(output.at(-1)).toMatchObject({ name: "area", arguments: '{"city":"Zürich"}' });
  const ending = async (input) => (await eventsIn(create({ input }))).at(-1).response;
  expect(await ending("fail")).toMatchObject({ status: "failed", error: { message: "The model broke." } });
  expect(await ending("too long")).toMatchObject({ incomplete_details: { reason: "max_output_tokens" } });
});

test("it refuses what the real ones refuse", async () => {
  const { url, create, again, call, responses } = await stage({ flavour: "foundry" });
  expect((await fetch(`${url}/files`)).status).toBe(401);
  expect((await fetch(`${url}/files`, { headers: { "api-key": "key" } })).status).toBe(400);
  expect((await call("GET", "/files")).status).toBe(200);
  expect(await refusal(create({ store: false }))).toMatchObject({ status: 400, param: "store" });
  await textIn(create({ background: false }));
  expect((await again(0)).status).toBe(400);
  await call("DELETE", `/responses/${responses[0].id}`);
  expect((await create({ previous_response_id: responses[0].id })).status).toBe(400);
  expect(responses).toHaveLength(1);
});

test("a cut ends a foreground response, and a background one goes on", async () => {
  const faults = [
    { cutAfter: 2, how: "end" },
    { cutAt: 10, how: "reset" },
    { status: 429, code: "slow" },
  ];
  const { create, responses, requests } = await stage({ deltaMs: 30, fault: (_, index) => faults[index] });
  expect(await eventsIn(create())).toHaveLength(2);
  await expect(textIn(create({ background: false }))).rejects.toThrow();
  expect(requests[1].sent).toHaveLength(10);
  expect(await refusal(create())).toMatchObject({ status: 429, code: "slow" });
  await vi.waitFor(() => expect(responses.map(({ status }) => status)).toEqual(["completed", "cancelled"]));
});

test("a cancel can be repeated, and ends a stream with no event", async () => {
  const { create, cancel } = await stage(inMidText);
  const reply = await create();
  for (const _ of [1, 2]) expect(await (await cancel()).json()).toMatchObject({ status: "cancelled" });
  expect(types(await eventsIn(reply)).at(-1)).toBe("output_text.delta");
});

test.each([
  ["openai", null],
  ["foundry", "stream"],
])("streamsAgainFor, as %s", async (flavour, param) => {
  const { create, again } = await stage({ flavour, streamsAgainFor: 0 });
  await textIn(create());
  expect(await refusal(again(1))).toMatchObject({ status: 400, param });
});

test.each([
  [false, undefined],
  [true, "The lake is 88 km²"],
])("pollShowsPartial: %s", async (pollShowsPartial, text) => {
  const { create, poll } = await stage({ pollShowsPartial, ...inMidText });
  await textIn(create({ stream: false }));
  expect((await poll()).output[2]?.content[0].text).toBe(text);
});

test("hidesEnding", async () => {
  const fault = () => ({ cutAfter: 30, how: "end" });
  const { create, poll } = await stage({ hidesEnding: true, keepaliveMs: 1, fault });
  const events = await eventsIn(create());
  expect(types(events).slice(24)).toEqual(["output_item.done", ...Array(5).fill("keepalive")]);
  expect((await poll()).status).toBe("completed");
});

test("refusesBackground", async () => {
  const { create } = await stage({ refusesBackground: true });
  expect(await refusal(create())).toMatchObject({ status: 400, param: "background" });
  expect((await create({ background: false })).status).toBe(200);
});

test("crashAfter makes Foundry start the open item again", async () => {
  const events = await eventsIn((await stage({ flavour: "foundry", crashAfter: 19 })).create());
  expect(numbers(events)).toEqual([...events.keys()]);
  expect(types(events).slice(18, 21)).toEqual(["output_text.delta", "created", "in_progress"]);
  expect(events[20].response.output).toHaveLength(2);
  expect(events[21].output_index).toBe(events[16].output_index);
  expect(events[21].item.id).not.toBe(events[16].item.id);
});

test("crashAfter makes an agent server start everything again", async () => {
  const { create, poll } = await stage({ ...AGENT_SERVER, crashAfter: 9, repeatsFirstEvent: false });
  const events = await eventsIn(create());
  expect(events.slice(9, 11)).toMatchObject([{ type: "response.resumed", attempt: 2 }, { output_index: 0 }]);
  expect((await poll()).attempt_number).toBe(2);
});

test.each(
  Object.entries({
    bareFrames: (_, text) => !/^event:|response\.created/m.test(text) && "response_id" in parse(text)[0],
    repeatsFirstEvent: (_, text) => parse(text)[1].sequence_number === 0,
    includesEventZero: async ({ again }) => numbers(await eventsIn(again(0)))[0] === 0,
    refusesNegativeCursor: async ({ again }) => (await again(-1)).status === 422,
    endsWithDone: (_, text) => text.endsWith("data: [DONE]\n\n"),
    barePoll: async ({ poll }) => Object.keys(await poll()).join() === "id,status,output,attempt_number",
    refusesCancel: async ({ cancel }) => (await cancel()).status === 501,
  }),
)("%s is on for an agent server, and can be set alone", async (quirk, shows) => {
  const seen = [];
  for (const options of [AGENT_SERVER, { ...AGENT_SERVER, [quirk]: false }, {}, { [quirk]: true }]) {
    const staged = await stage(options);
    seen.push(await shows(staged, await textIn(staged.create())));
  }
  expect(seen).toEqual([true, false, false, true]);
});

test("an agent server repeats event 0 while it waits, and fails with an error event", async () => {
  const held = holding((event) => event.sequence_number === 1);
  const fault = () => ({ cutAfter: 4, how: "end" });
  const waiting = await stage({ ...AGENT_SERVER, ...held, keepaliveMs: 1, fault });
  expect(numbers(await eventsIn(waiting.create()))).toEqual([0, 0, 0, 0]);
  const { call } = await stage(AGENT_SERVER);
  const text = await textIn(call("POST", "/invocations", { input: "fail", ...BACKGROUND }));
  expect([types(parse(text)).at(-1), text.includes("[DONE]")]).toEqual(["error", false]);
});

test("hasDatabase", async () => {
  const { create, again } = await stage({ ...AGENT_SERVER, hasDatabase: false });
  expect(await textIn(create())).not.toMatch(/sequence_number|resp_/);
  expect((await again(0)).status).toBe(404);
});

test("a response says whether it is stored, and with zero retention no turn can follow it", async () => {
  const stored = async ({ create }) => (await eventsIn(create({ store: true })))[0].response;
  expect((await stored(await stage())).store).toBe(true);
  const zero = await stage({ zeroRetention: true });
  const { id, store } = await stored(zero);
  expect([store, (await zero.poll()).status]).toEqual([false, "completed"]);
  expect(await refusal(zero.create({ previous_response_id: id }))).toMatchObject({ status: 400 });
});

test("a retrieval refuses to include encrypted reasoning", async () => {
  const { create, call, responses } = await stage();
  await textIn(create());
  const path = `/responses/${responses[0].id}?include[]=reasoning.encrypted_content`;
  expect(await refusal(call("GET", path))).toMatchObject({ status: 400, param: "include" });
});

test("a server that ignores the background does not mention it, and does not know its own ids", async () => {
  const { create, again } = await stage({ ignoresBackground: true });
  expect((await eventsIn(create()))[0].response).not.toHaveProperty("background");
  expect((await again(0)).status).toBe(404);
});

test("a new response may be unknown for a while", async () => {
  const { create, again } = await stage({ notFoundFor: 500 });
  await textIn(create());
  expect((await again(0)).status).toBe(404);
  await expect.poll(async () => (await again(0)).status).toBe(200);
});

test("a response may stay queued until it is cancelled", async () => {
  const { create, poll, cancel } = await stage({ staysQueued: true });
  const events = eventsIn(await create());
  expect((await poll()).status).toBe("queued");
  await cancel();
  expect(types(await events)).toEqual(["created", "queued"]);
});
