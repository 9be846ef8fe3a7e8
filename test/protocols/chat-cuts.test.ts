/** Chat Completions, broken after every chunk, on the pure core. */
import { describe, expect, test } from "vitest";
import {
  ANSWER,
  CALL_ARGUMENTS,
  JSON_ANSWER,
  REASONING,
  TEXT_BEFORE_CALLS,
} from "../../src/simulator/chat/simulator.ts";
import { answerIn, CLIENTS, chatModel, chatRun, saidIn, TEXT_ONLY, WITH_CALLS } from "../support/chat.ts";
import { DONE, sse } from "../support/stage.ts";
import { eventsIn, fetchOf, playRun, streamOf } from "../support/whole-run.ts";

/** `silence` is a stall, and `death` is that of the replica, behind an edge. */
const BREAKS = ["reset", "end", "abort", "silence", "overload", "death"];
const WAYS = [
  ["prefix", "vllm"],
  ["asking", "openai"],
];

/** How many chunks of the answer to `WITH_CALLS` come before each of these moments. */
const AT = { midReasoning: 2, midText: 5, midCall: 9, finish: 14, done: 16 };
const upTo = (last) => Array.from({ length: last + 1 }, (_, at) => at);

const WHOLE = { reasoning: REASONING, text: TEXT_BEFORE_CALLS, calls: CALL_ARGUMENTS };
const STRUCTURED = { ...TEXT_ONLY, response_format: { type: "json_object" } };

/** Reasoning that broke before any text is followed by the whole reasoning of the next attempt. */
function wholeAfter({ how, after }) {
  const first = how === "death" ? undefined : { 2: "Look ", 3: REASONING }[after];
  return { ...WHOLE, reasoning: first ? `${first}\n\n${REASONING}` : REASONING };
}

const reset = (after) => ({ how: "reset", after });
const isHeartbeat = ({ choices: [choice] = [] }) =>
  choice?.finish_reason === null && Object.keys(choice.delta).length === 0;

const readByClients = new Set();

/** Many cuts give the same stream but for its ids and times, and the clients are slow, so they read it once. */
function isNewToClients({ text }) {
  const plain = text.replace(/(chatcmpl|call)_\w+|"created":\d+/g, "");
  return !readByClients.has(plain) && readByClients.add(plain);
}

async function expectEveryClientToRaise({ reply }) {
  for (const [name, read] of Object.entries(CLIENTS))
    await expect(read(fetchOf(reply)), name).rejects.toBeDefined();
}

describe.each(WAYS)("by %s", (way, kind) => {
  test.each(BREAKS)("%s after every chunk gives every client one whole completion", async (how) => {
    const play = await chatModel();
    for (const after of upTo(AT.done)) {
      const { reply, bodies } = await play(WITH_CALLS, [{ how, after }], { kind });
      const { reasoning, ...rest } = wholeAfter({ how, after });
      // Some servers always end with the finish reason, so such a stream is not broken and is left as it is.
      const lacksDone = how === "end" && after > AT.finish;
      const answer = answerIn(lacksDone ? { ...reply, text: reply.text + sse(DONE) } : reply);
      const at = `after ${after} chunks`;
      expect(answer, at).toMatchObject({ ...rest, finish: "tool_calls" });
      // A dead replica's reasoning is kept only if it was stored.
      if (how === "death") expect(answer.reasoning, at).toMatch(/^((Look |Look it up\.)\n\n)?Look it up\.$/);
      else expect(answer.reasoning, at).toBe(reasoning);
      if (after <= AT.finish) expect([bodies.length, answer.usages], at).toEqual([2, 1]);
      if (after > 3 && after <= AT.finish && how !== "death") {
        const asked = bodies[1].messages.at(-1).content.includes("<end>");
        expect([asked, bodies[1].continue_final_message], at).toEqual(
          way === "prefix" ? [false, true] : [true, undefined],
        );
      }
      if (!isNewToClients(reply)) continue;
      for (const [name, read] of Object.entries(CLIENTS)) {
        const got = await read(fetchOf(reply));
        const shown = "reasoning" in got ? { reasoning: answer.reasoning } : {};
        expect(got, `${name}, ${at}`).toEqual({ ...rest, ...shown });
      }
    }
  });

  test("a mend that breaks too, after any of its chunks, is mended", async () => {
    const play = await chatModel();
    for (const [body, first, whole] of [
      [TEXT_ONLY, AT.midText, { text: ANSWER, calls: [] }],
      [WITH_CALLS, AT.midCall, WHOLE],
    ]) {
      for (const after of upTo(20)) {
        const { reply } = await play(body, [reset(first), { how: "abort", after }], { kind });
        expect(answerIn(reply), `after ${after}`).toMatchObject(whole);
      }
    }
  });

  test("the turn after a mend is accepted", async () => {
    const play = await chatModel();
    const { reply } = await play(WITH_CALLS, [reset(AT.midCall)], { kind });
    const { text, calls } = answerIn(reply);
    const ids = eventsIn(reply).flatMap(({ choices }) => choices[0]?.delta.tool_calls?.[0].id ?? []);
    const tool_calls = ids.map((id, at) => ({ id, function: { name: "weather", arguments: calls[at] } }));
    const results = ids.map((id) => ({ role: "tool", tool_call_id: id, content: "Sunny" }));
    const messages = [...WITH_CALLS.messages, { role: "assistant", content: text, tool_calls }, ...results];
    expect(answerIn((await play({ ...WITH_CALLS, messages }, [], { kind })).reply).text).toBe(ANSWER);
  });

  test.each(["none", "calls", "thinking", "all"])("with the hold %s, no cut is silent", async (hold) => {
    const play = await chatModel();
    for (const after of upTo(AT.finish)) {
      const cut = { how: "end", after };
      const run = await play(WITH_CALLS, [cut], { kind, hold });
      if (hold === "none" && after > 7) {
        expect([run.legs.length, run.reply]).toMatchObject([1, { breaks: true }]);
        expect(run.reply.text).toBe(run.legs[0].bytes.toString());
        continue;
      }
      const hidesReasoning = hold === "thinking" || hold === "all";
      expect(answerIn(run.reply), `after ${after}`).toMatchObject(hidesReasoning ? WHOLE : wholeAfter(cut));
      if (hold === "all") expect(run.bodies).toEqual([WITH_CALLS, WITH_CALLS]);
    }
  });
});

test("reasoning that begins again is no progress, so an overload that lasts in it gets three legs", async () => {
  const play = await chatModel();
  const overloads = Array(20).fill({ how: "overload", after: AT.midReasoning });
  const run = await play(TEXT_ONLY, overloads);
  expect(run.legs).toHaveLength(3);
  await expectEveryClientToRaise(run);
  const env = { THROUGHLINE_FALLBACKS: `${TEXT_ONLY.model}=spare` };
  const { bodies } = await play(TEXT_ONLY, overloads, { env });
  expect(bodies.map(({ model }) => model === "spare")).toEqual([false, false, false, true]);
});

test("half a frame after the finish reason is dropped, unless the stream goes on", async () => {
  const answer = sse({ id: "a", choices: [{ index: 0, delta: { content: "Hi." }, finish_reason: "stop" }] });
  const played = async (text) => (await playRun(chatRun(TEXT_ONLY), () => streamOf(text))).reply;
  for (const half of ['data: {"id":"a","choices":[],"usa', "data: [DO"]) {
    expect(await played(answer + half)).toMatchObject({ text: answer, breaks: false });
    const goesOn = `${answer + half}\n\n${sse(DONE)}`;
    expect((await played(goesOn)).text).toBe(goesOn);
  }
});

describe("what cannot be mended", () => {
  test.each(BREAKS.slice(0, -1))("raises in every client after %s", async (how) => {
    const play = await chatModel();
    const cut = { how, after: AT.midText };
    await expectEveryClientToRaise(await play(WITH_CALLS, [{ how, after: AT.midCall }], { hold: "none" }));
    await expectEveryClientToRaise(await play(WITH_CALLS, [cut, ...Array(200).fill({ status: 503 })]));
    await expectEveryClientToRaise(
      await play(WITH_CALLS, [cut], { env: { THROUGHLINE_ON_INTERRUPT: "fail" } }),
    );
  });

  test.each(["says-else", "adds-nothing"])("raises if the model %s when it is asked", async (afterQuote) => {
    const play = await chatModel({ afterQuote });
    for (const after of [AT.midText, AT.midCall]) {
      const run = await play(WITH_CALLS, [reset(after)], { kind: "openai" });
      expect(run.legs).toHaveLength(3);
      expect(TEXT_BEFORE_CALLS).toContain(saidIn(eventsIn(run.reply)).text);
      await expectEveryClientToRaise(run);
    }
  });

  test.each([
    ["structured output", STRUCTURED, JSON_ANSWER],
    ["a grammar", { ...TEXT_ONLY, guided_regex: ".*" }, ANSWER],
    ["log probabilities", { ...TEXT_ONLY, logprobs: true }, ANSWER],
  ])("includes a text with %s, unless all is held", async (_, body, text) => {
    const play = await chatModel();
    const { legs, reply } = await play(body, [{ how: "abort", after: AT.midText }]);
    expect([legs.length, reply.breaks, reply.text.includes(DONE)]).toEqual([1, true, false]);
    expect(answerIn((await play(body, [reset(AT.midText)], { hold: "all" })).reply).text).toBe(text);
    expect(answerIn((await play(body, [reset(AT.midReasoning)])).reply).text).toBe(text);
  });

  test("includes signed reasoning with no text after it, unless thinking is held", async () => {
    const play = await chatModel({ reasoning: "signed" });
    const signatures = ({ text }) => text.match(/sig_\w+/g);
    const shown = await play(TEXT_ONLY, [reset(4)], { kind: "openai" });
    expect([shown.legs.length, shown.reply.breaks]).toEqual([1, true]);
    for (const [after, hold, signedBy] of [
      [4, "thinking", 1],
      [6, "calls", 0],
    ]) {
      const { reply, legs } = await play(TEXT_ONLY, [reset(after)], { kind: "openai", hold });
      expect(answerIn(reply).text).toBe(ANSWER);
      expect(signatures(reply)).toEqual(signatures({ text: legs[signedBy].bytes.toString() }));
    }
  });

  test("includes a refusal", async () => {
    const text = sse({ id: "a", choices: [{ index: 0, delta: { role: "assistant", refusal: "I can" } }] });
    const { requests, reply } = await playRun(chatRun(TEXT_ONLY), () => streamOf(text));
    expect([requests.length, reply]).toMatchObject([1, { text, breaks: true }]);
  });

  test.each([
    ["a server's tool", { ...TEXT_ONLY, tools: [{ type: "mcp" }] }],
    ["MCP servers", { ...TEXT_ONLY, mcp_servers: [{ name: "mail" }] }],
    ["a hosted agent", TEXT_ONLY, "/agents/mail/v1/chat/completions"],
  ])("includes a request with %s, which is never sent twice", async (_, body, path) => {
    const play = await chatModel();
    for (const after of [0, 1, AT.midText]) {
      const { legs, reply } = await play(body, [{ how: "end", after }], { path, hold: "all" });
      expect([legs.length, reply.breaks]).toEqual([1, true]);
    }
  });
});

test.each(["refuses", "starts-afresh"])("a server that %s a prefix is asked from then on", async (prefix) => {
  const play = await chatModel({ prefix });
  const { reply, bodies } = await play(TEXT_ONLY, [reset(AT.midText), {}, reset(9)]);
  expect(answerIn(reply)).toMatchObject({ reasoning: REASONING, text: ANSWER });
  expect(bodies.map((body) => body.continue_final_message)).toEqual([undefined, true, undefined, undefined]);
});

test("a model that is asked, and starts again, has its repeat cut off", async () => {
  const play = await chatModel({ afterQuote: "starts-again" });
  for (const after of upTo(10))
    expect(answerIn((await play(TEXT_ONLY, [reset(after)], { kind: "openai" })).reply).text).toBe(ANSWER);
});

test.each([
  ["a role in every chunk", (text) => text.replaceAll('{"content"', '{"role":"assistant","content"')],
  ["spaces in its JSON", (text) => text.replaceAll('":', '": ')],
  ["ids that change", (text) => text.replace(/chatcmpl_\w+/g, (id, at) => id + at)],
  ["a first chunk with no choices", (text) => sse({ id: "", choices: [] }) + text],
  ["CRLF", (text) => text.replaceAll("\n", "\r\n")],
])("a mend with %s is part of the same completion", async (_, rewrite) => {
  const play = await chatModel();
  for (const kind of ["vllm", "openai"]) {
    const { legs } = await play(TEXT_ONLY, [reset(AT.midText)], { kind });
    const replies = [legs[0], streamOf(rewrite(legs[1].bytes.toString()))];
    const { reply } = await playRun(chatRun(TEXT_ONLY, { kind }), () => replies.shift());
    expect(answerIn(reply)).toMatchObject({ reasoning: REASONING, text: ANSWER, usages: 1 });
  }
});

test("a client's own prefix is continued with what followed it", async () => {
  const play = await chatModel();
  const messages = [...TEXT_ONLY.messages, { role: "assistant", content: "Lake " }];
  const body = { ...TEXT_ONLY, messages, continue_final_message: true, add_generation_prompt: false };
  for (const kind of ["vllm", "openai"])
    expect(`Lake ${answerIn((await play(body, [reset(3)], { kind })).reply).text}`).toBe(ANSWER);
});

test.each(["max_tokens", "max_completion_tokens"])("by prefix, %s holds over a seam", async (limit) => {
  const play = await chatModel();
  const body = { ...TEXT_ONLY, [limit]: 6 };
  const { text } = answerIn((await play(body)).reply);
  for (const after of upTo(7)) {
    const { reply } = await play(body, [reset(after)]);
    expect(answerIn(reply), `after ${after}`).toMatchObject({ text, finish: "length" });
  }
});

test("by asking, the token limit is lowered, less room for the quote", async () => {
  const word = { id: "a", choices: [{ index: 0, delta: { content: "word " } }] };
  const setup = chatRun({ ...TEXT_ONLY, max_tokens: 100 }, { kind: "openai" });
  const replies = [streamOf(sse(...Array(60).fill(word)))];
  const { requests } = await playRun(setup, () => replies.shift() ?? streamOf(sse(DONE)));
  const { messages, max_tokens } = JSON.parse(requests[1].text);
  const quote = /<end>(.*) <\/end>/.exec(messages.at(-1).content)[1];
  expect(max_tokens).toBe(100 - 60 + quote.length / 2);
});

test("the heartbeats of a long mend harm no client", async () => {
  const play = await chatModel();
  const away = { status: 503, headers: { "retry-after": "20" } };
  const { reply } = await play(WITH_CALLS, [reset(AT.midCall), away, away]);
  expect(eventsIn(reply).filter(isHeartbeat).length).toBeGreaterThan(1);
  expect(answerIn(reply)).toMatchObject(WHOLE);
  for (const read of Object.values(CLIENTS)) expect(WHOLE).toMatchObject(await read(fetchOf(reply)));
});
