/** An unbroken chat completion reaches its client as it came, however odd it is. */
import { expect, test } from "vitest";
import { chatModel, chatRun, TEXT_ONLY, WITH_CALLS } from "../support/chat.ts";
import { DONE, sse } from "../support/stage.ts";
import { playRun, streamOf } from "../support/whole-run.ts";

const HOLDS = ["none", "calls", "thinking", "all"];

const chunk = (delta, finish_reason = null, more = {}) => ({
  id: "one",
  choices: [{ index: 0, delta, finish_reason }],
  ...more,
});
const WORDS = ["A ", '"quoted"\n', "é 🌊 ", "text."].map((content) => chunk({ content }));
const TEXT = [chunk({ role: "assistant", content: "" }), ...WORDS];
const STOP = chunk({}, "stop");
const CALL = { index: 0, id: "c", type: "function", function: { name: "weather", arguments: "{}" } };
const USUAL = sse(...TEXT, STOP, DONE);

const STREAMS = {
  "ids that change": sse(...[...TEXT, STOP].map((one, at) => ({ ...one, id: `id${at}`, created: at })), DONE),
  "a first chunk with no choices": sse({ id: "", choices: [], prompt_filter_results: [] }) + USUAL,
  "only [DONE] for an ending": sse(...TEXT, DONE),
  "only a finish reason for an ending": sse(...TEXT, STOP),
  "nothing but [DONE]": sse(DONE),
  "calls and the finish in one chunk": sse(...TEXT, chunk({ tool_calls: [CALL] }, "tool_calls"), DONE),
  "calls and no finish": sse(...TEXT, chunk({ tool_calls: [CALL] }), DONE),
  "text after a call": sse(chunk({ tool_calls: [CALL] }), ...WORDS, STOP, DONE),
  "spaces in the JSON": USUAL.replaceAll('":', '": ').replaceAll(',"', ', "'),
  "escaped characters": USUAL.replace("é 🌊", "\\u00e9 \\ud83c\\udf0a\\/"),
  "a role in every chunk": USUAL.replaceAll('{"content"', '{"role":"assistant","content"'),
  "usage in every chunk": sse(...[...TEXT, STOP].map((one, at) => ({ ...one, usage: { tokens: at } })), DONE),
  "random padding": sse(...TEXT.map((one, at) => ({ ...one, obfuscation: "x".repeat(at) })), STOP, DONE),
  "a list as content": sse(chunk({ content: [{ type: "thinking", thinking: [] }] }), ...WORDS, STOP, DONE),
  "reasoning in two fields":
    sse(...["a", "b"].map((a) => chunk({ reasoning: a, reasoning_content: a }))) + USUAL,
  "an unknown finish reason": sse(...TEXT, chunk({}, "eos"), DONE),
  "chunks after the finish": sse(...TEXT, STOP, ...TEXT, STOP, DONE),
  "a guardrail's error after the finish": sse(...TEXT, STOP, { error: { message: "Blocked" } }, DONE),
  "an overload in what follows the finish": sse(...TEXT, STOP, ...WORDS, { error: { code: 503 } }, DONE),
  "a frame that is not JSON": sse(...TEXT, "ping", ...WORDS, STOP, DONE),
  "an error that the stream survives": sse(...TEXT, { error: { message: "A tool failed" } }) + USUAL,
};

async function expectRelayed(sent, expected) {
  for (const hold of HOLDS) {
    const { reply, requests } = await playRun(chatRun(TEXT_ONLY, { hold }), () => streamOf(sent));
    expect([reply.text, reply.breaks, requests.length], hold).toEqual([expected, false, 1]);
  }
}

test.each(Object.entries(STREAMS))("a stream with %s comes through byte for byte", (_, text) =>
  expectRelayed(text, text),
);

test("a stream with CRLF has only its line ends changed", () =>
  expectRelayed(USUAL.replaceAll("\n", "\r\n"), USUAL));

test.each(["reasoning_content", "signed"])(
  "so does the simulator's, with %s reasoning",
  async (reasoning) => {
    const play = await chatModel({ reasoning });
    for (const hold of HOLDS) {
      const { reply, legs, requests } = await play(WITH_CALLS, [], { hold });
      expect([reply.text, requests[0].text]).toEqual([legs[0].bytes.toString(), JSON.stringify(WITH_CALLS)]);
    }
  },
);
