import { createAnthropic } from "@ai-sdk/anthropic";
import Anthropic from "@anthropic-ai/sdk";
import { streamText } from "ai";
import { expect, onTestFinished, test, vi } from "vitest";
import {
  ANSWER,
  OTHER_WORDS,
  SHORT_ANSWER,
  startMessagesSimulator,
} from "../../src/simulator/messages/simulator.ts";

const HEADERS = { "x-api-key": "key", "anthropic-version": "2023-06-01" };
const user = (content) => ({ role: "user", content });
const assistant = (content) => ({ role: "assistant", content });
const text = (words) => ({ type: "text", text: words });
const textOf = (blocks) => blocks.map((block) => block.text ?? "").join("");
const TASK = user("How large is the lake?");
const GO_ON = user("Your reply was cut off. If it was not complete, go on. Do not repeat anything.");
const quoting = (words) => user(`Your reply was cut off. Begin by repeating <end>${words}</end>, and go on.`);
const unthinking = (blocks) => blocks.filter(({ type }) => type !== "thinking");
const bodyOf = (messages, more) => ({ model: "claude", max_tokens: 1000, messages, ...more });

async function stage(options) {
  const simulator = await startMessagesSimulator(options);
  onTestFinished(() => simulator.close());
  const sdk = new Anthropic({ baseURL: simulator.url, apiKey: "key", maxRetries: 0 });
  const send = (messages, more) => sdk.messages.create(bodyOf(messages, more));
  const post = (body, headers = HEADERS) =>
    fetch(`${simulator.url}/v1/messages`, { method: "POST", headers, body: JSON.stringify(body) });
  /** Follows every pause, as a careful client does. */
  async function finish(history, ask = send) {
    const legs = [];
    const blocks = [];
    do {
      const messages = legs.length > 0 ? [...history, assistant(blocks)] : history;
      legs.push(await ask(messages, { container: legs.at(-1)?.container?.id }));
      blocks.push(...legs.at(-1).content);
    } while (legs.at(-1).stop_reason === "pause_turn");
    return { legs, blocks };
  }
  return { ...simulator, sdk, send, post, finish };
}

const refusal = (words) => ({
  status: 400,
  error: { type: "error", error: { type: "invalid_request_error", message: expect.stringContaining(words) } },
});

test("the task takes three small legs, streamed or not, and a later turn takes one", async () => {
  const { sdk, send, finish, requests } = await stage();
  const streamed = await finish([TASK], (messages, more) =>
    sdk.messages.stream(bodyOf(messages, more)).finalMessage(),
  );
  expect(Buffer.concat(requests.map(({ sent }) => sent)).length).toBeLessThan(6500);
  const { legs, blocks } = await finish([TASK]);
  expect(streamed.blocks).toEqual(blocks);
  expect(streamed.legs.map(({ usage }) => usage)).toEqual(legs.map(({ usage }) => usage));
  expect(legs.map((leg) => [leg.content.at(-1).type, leg.stop_reason])).toEqual([
    ["server_tool_use", "pause_turn"],
    ["bash_code_execution_tool_result", "pause_turn"],
    ["text", "end_turn"],
  ]);
  expect(textOf(blocks)).toBe(ANSWER);
  expect(textOf((await send([TASK, assistant(blocks), user("Thanks.")])).content)).toBe(SHORT_ANSWER);
});

test("the AI SDK reads every leg, and the history that it makes of them is accepted", async () => {
  const { url, finish, send, requests } = await stage();
  await finish([TASK], (messages, more) => send(messages, more));
  const histories = requests.map(({ body }) => body);
  const provider = (fetch) => createAnthropic({ baseURL: `${url}/v1`, apiKey: "key", fetch });
  const { tools: offered } = provider();
  const tools = {
    web_search: offered.webSearch_20250305(),
    code_execution: offered.codeExecution_20250825(),
  };
  const stitched = async (to, init) => {
    const legs = [];
    for (const body of histories) {
      legs.push(await (await fetch(to, { ...init, body: JSON.stringify({ ...body, stream: true }) })).text());
    }
    return new Response(legs.join(""), { headers: { "content-type": "text/event-stream" } });
  };
  const errors = [];
  const common = { tools, maxOutputTokens: 1000, onError: ({ error }) => void errors.push(error) };
  const first = streamText({ model: provider(stitched)("claude"), messages: [TASK], ...common });
  expect(await first.text).toBe(ANSWER);
  const messages = [TASK, ...(await first.response).messages, user("Thanks.")];
  expect(await streamText({ model: provider()("claude"), messages, ...common }).text).toBe(SHORT_ANSWER);
  expect(errors).toEqual([]);
});

test("it carries on from any result, and from any delta of text, with nothing twice", async () => {
  const { finish, send } = await stage();
  const { blocks } = await finish([TASK]);
  for (const [at, block] of blocks.entries()) {
    if (block.type === "web_search_tool_result") {
      const { content } = await send([TASK, assistant(blocks.slice(0, at + 1))]);
      expect(content[0]).toEqual(blocks[at + 1]);
    }
    for (const length of block.type === "text" ? [1, 14, block.text.length] : []) {
      const kept = [...blocks.slice(0, at), text(block.text.slice(0, length))];
      const whole = [...kept, ...unthinking((await finish([TASK, assistant(kept), GO_ON])).blocks)];
      expect(textOf(whole)).toBe(ANSWER);
      expect(textOf((await send([TASK, assistant(whole), user("Thanks.")])).content)).toBe(SHORT_ANSWER);
    }
  }
});

test("after a cut at any character it repeats the quote, and accepts the follow-ups and the next turn", async () => {
  const { finish, send } = await stage();
  const { blocks } = await finish([TASK]);
  for (const [at, { text: whole = "" }] of blocks.entries()) {
    for (let length = 1; length <= whole.length; length++) {
      const said = whole.slice(0, length);
      const quote = said.slice(-16).trimStart();
      const kept = [...blocks.slice(0, at), text(said)];
      const hidden = quoting(length % 2 ? quote : quote.trimEnd());
      const [thought, reply, ...rest] = (await finish([TASK, assistant(kept), hidden])).blocks;
      expect([thought.type, reply.text]).toEqual(["thinking", quote + whole.slice(length)]);
      const seen = [...blocks.slice(0, at), text(whole), ...rest];
      expect(textOf(seen)).toBe(ANSWER);
      expect(textOf((await send([TASK, assistant(seen), user("Thanks.")])).content)).toBe(SHORT_ANSWER);
    }
  }
});

test.each([
  ["obeys", "covers 88 km², all told."],
  ["starts-again", "It covers 88 km², all told."],
  ["says-else", OTHER_WORDS],
  ["adds-nothing", "covers 88 km², "],
])("after a quote, a model that %s, by its switch or for one request", async (afterQuote, words) => {
  for (const options of [
    { afterQuote },
    { fault: (_, index) => (index === 3 ? { afterQuote } : undefined) },
  ]) {
    const { finish, send } = await stage(options);
    const kept = (await finish([TASK])).blocks.with(-1, text("It covers 88 km², "));
    const { content, stop_reason } = await send([TASK, assistant(kept), quoting("covers 88 km², ")]);
    expect([textOf(content), stop_reason]).toEqual([words, "end_turn"]);
    expect(textOf((await send([TASK, assistant(kept), GO_ON])).content)).toBe("all told.");
  }
});

test.each(["obeys", "starts-again"])(
  "one text can have several seams with a model that %s",
  async (afterQuote) => {
    const { finish, send } = await stage({ afterQuote });
    const [thought] = (await send([TASK])).content;
    const first = [TASK, assistant([thought, text("I will look it")]), quoting("will look it")];
    const [hiddenThought, reply] = (await send(first)).content;
    const cutAgain = assistant([hiddenThought, text(reply.text.slice(0, -3))]);
    const { blocks } = await finish([...first, cutAgain, quoting("I will look it u")]);
    expect(textOf(blocks)).toBe(ANSWER);
  },
);

test("thinking is bound to the assistant's earlier words too, however they are split", async () => {
  const { send } = await stage();
  const after = (...words) => [TASK, assistant(words.map(text)), GO_ON];
  const reply = assistant((await send(after("I will look"))).content);
  await send([...after("I will", " look"), reply]);
  await expect(send([...after("I will"), reply])).rejects.toMatchObject(refusal("signature"));
});

const changed = (blocks, at, fields) => [
  TASK,
  assistant(blocks.slice(0, 5).with(at, { ...blocks[at], ...fields })),
];

test.each([
  ["a changed signature", "signature", (all) => changed(all, 0, { signature: "x" })],
  ["a missing signature", "signature", (all) => changed(all, 0, { signature: undefined })],
  ["changed thinking", "signature", (all) => changed(all, 0, { thinking: "x" })],
  [
    "changed encrypted content",
    "encrypted_content",
    (all) => changed(all, 3, { content: [{ ...all[3].content[0], encrypted_content: "x" }] }),
  ],
  ["an empty text block", "non-empty", (all) => changed(all, 1, { text: "" })],
  ["a pause with other text", "not what the model", (all) => changed(all, 1, { text: "x" })],
  ["a user message after a call", "without a result", (all) => [TASK, assistant(all.slice(0, 5)), GO_ON]],
  ["a prefill", "prefill", (all) => [TASK, assistant(all.slice(0, 2))]],
  ["a lost container", "container", (all) => [TASK, assistant(all.slice(0, 9))]],
  ["a code call with no container", "container", (all) => [TASK, assistant(all.slice(0, 8))]],
  ["thinking after another prompt", "signature", (all) => [user("Another."), assistant(all.slice(0, 5))]],
  ["a result with no call", "no call", (all) => [TASK, assistant([all[3]])]],
  ["an empty message", "empty", () => [TASK, assistant([]), GO_ON]],
])("it refuses %s", async (_, words, history) => {
  const { finish, send } = await stage();
  await expect(send(history((await finish([TASK])).blocks))).rejects.toMatchObject(refusal(words));
});

test("a container is named by a string or an object, and must be the one that ran the code", async () => {
  const { finish, send } = await stage();
  const { blocks, legs } = await finish([TASK]);
  const paused = [TASK, assistant(blocks.slice(0, 9))];
  expect((await send(paused, { container: { id: legs[1].container.id } })).stop_reason).toBe("end_turn");
  await expect(send(paused, { container: "other" })).rejects.toMatchObject(refusal("container"));
});

test.each([
  ["acceptsOwnCutsOnly", "was paused", async ({ blocks }) => [TASK, assistant(blocks.slice(0, 4))]],
  ["refusesMergedTurns", "several", async ({ blocks }) => [TASK, assistant(blocks), user("Thanks.")]],
  [
    "bindsThinking",
    "signature",
    async ({ blocks }, finish) => {
      const kept = blocks.slice(0, 2);
      const rest = await finish([TASK, assistant(kept), GO_ON]);
      return [TASK, assistant([...kept, ...rest.blocks]), user("Thanks.")];
    },
  ],
])("%s refuses what is otherwise accepted", async (name, words, history) => {
  for (const on of [false, true]) {
    const { finish, send } = await stage({ [name]: on });
    const sent = send(await history(await finish([TASK]), finish));
    if (on) await expect(sent).rejects.toMatchObject(refusal(words));
    else await sent;
  }
});

test("the other stops", async () => {
  const { send } = await stage();
  const tools = [
    { type: "web_search_20250305", name: "web_search" },
    { name: "mine", input_schema: { type: "object" } },
  ];
  const asked = await send([user("use my tool")], { tools });
  const call = asked.content.at(-1);
  expect([asked.stop_reason, call.name]).toEqual(["tool_use", "mine"]);
  const history = [user("use my tool"), assistant(asked.content)];
  await expect(send([...history, GO_ON], { tools })).rejects.toMatchObject(refusal("without a result"));
  const result = user([{ type: "tool_result", tool_use_id: call.id, content: "1" }]);
  expect(textOf((await send([...history, result], { tools })).content)).toBe(SHORT_ANSWER);
  expect((await send([user("refuse")])).stop_reason).toBe("refusal");
  expect((await send([TASK], { max_tokens: 5 })).stop_reason).toBe("max_tokens");
  const { content } = await send([user("never finish")]);
  expect((await send([user("never finish"), assistant(content)])).stop_reason).toBe("pause_turn");
});

test("a request with tools of its own gets a thought, a text and two calls, and must answer each call once", async () => {
  const { send } = await stage();
  const tools = ["weather", "time"].map((name) => ({ name, input_schema: { type: "object" } }));
  const ask = (display) => send([TASK], { tools, thinking: { type: "adaptive", display } });
  const { content } = await ask("omitted");
  expect(content).toMatchObject([{ thinking: "" }, { type: "text" }, { name: "weather" }, { name: "time" }]);
  expect((await ask("summarized")).content[0].thinking).not.toBe("");

  const [first, second] = content.slice(2).map(({ id }) => ({ type: "tool_result", tool_use_id: id }));
  const answer = (results, task = TASK) => send([task, assistant(content), user(results)], { tools });
  expect(textOf((await answer([first, second])).content)).toBe(SHORT_ANSWER);
  await expect(answer([first])).rejects.toMatchObject(refusal("without a result"));
  await expect(answer([first, second, second])).rejects.toMatchObject(refusal("has no call"));
  await expect(answer([first, second], user("Another task"))).rejects.toMatchObject(refusal("signature"));
});

test("headers, size and the other routes", async () => {
  const { post, sdk } = await stage();
  const body = bodyOf([TASK]);
  const { headers } = await post(body);
  expect([...headers.keys()].join()).toMatch(/anthropic-ratelimit-.*request-id/);
  expect((await post(body, { "anthropic-version": "1" })).status).toBe(401);
  expect((await post(body, { authorization: "Bearer key" })).status).toBe(400);
  expect((await post(bodyOf([user("x".repeat(32 * 1024 * 1024))]))).status).toBe(413);
  expect((await sdk.messages.countTokens(body)).input_tokens).toBeGreaterThan(0);
  const { id } = await sdk.messages.batches.create({ requests: [] });
  expect((await sdk.messages.batches.retrieve(id)).id).toBe(id);
});

test("faults", async () => {
  let release = () => {};
  const faults = [
    { cutAt: 300, how: "end" },
    { cutAt: 0, how: "reset" },
    { errorAfter: 2, type: "overloaded_error" },
    { status: 429, type: "rate_limit_error", headers: { "retry-after": "1" } },
    { holdAfter: 1, until: new Promise((resolve) => (release = resolve)) },
  ];
  const { post, requests } = await stage({ fault: (_, index) => faults[index] });
  const stream = () => post(bodyOf([TASK], { stream: true }));
  expect((await (await stream()).arrayBuffer()).byteLength).toBe(300);
  await expect((await stream()).text()).rejects.toThrow();
  expect((await (await stream()).text()).match(/^event: .*/gm).slice(2)).toEqual(["event: error"]);
  expect((await stream()).headers.get("retry-after")).toBe("1");
  const held = await stream();
  await vi.waitFor(() => expect(requests[4].held).toBe(true));
  expect(String(requests[4].sent).match(/^event: /gm)).toHaveLength(1);
  release();
  expect(await held.text()).toContain("message_stop");
});
