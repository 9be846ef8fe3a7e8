/** What each protocol tells the log for operators, on the pure core. */
import { expect, test } from "vitest";
import { asking, BLOCK_STOP, closing, framesOf, opening, start, text } from "../support/claude.ts";
import { DONE, done, message, sse } from "../support/stage.ts";
import { claudeRun, openaiRun, playRun, streamOf } from "../support/whole-run.ts";

/** Gives the replies in turn, and returns what another replica would find in the store. */
async function stored(setup, ...replies) {
  const { core } = await playRun({ ...setup, spec: { streams: true } }, () => replies.shift());
  core.store();
  const { state } = core.replay().playback;
  const legs = state.timeline.legs.map(({ number, startedAt, endedAt, end, replica, ...notes }) => notes);
  return { legs, awaits: state.ending.awaits, status: state.ending.status };
}

const tokens = (input, output) => ({ input, output });

test("Messages: a pause, a held call that is dropped, and a call for the client", async () => {
  const begin = (id) =>
    start({ id, usage: { input_tokens: 10, cache_read_input_tokens: 5, output_tokens: 1 } });
  const call = opening([{ type: "tool_use", id: "c", name: "weather", input: {} }]);
  const run = await stored(
    claudeRun(asking("Q", { stream: true })),
    streamOf(framesOf([begin("msg_1"), ...call]), "reset"),
    streamOf(
      framesOf([begin("msg_2"), ...text("One."), BLOCK_STOP, ...closing("pause_turn", { output_tokens: 7 })]),
    ),
    streamOf(framesOf([begin("msg_3"), ...call, BLOCK_STOP, ...closing("tool_use", { output_tokens: 9 })])),
  );
  expect(run).toEqual({
    status: "completed",
    awaits: "tool",
    legs: [
      { responseId: "msg_1", tokens: tokens(15, 1), droppedHeld: true },
      { responseId: "msg_2", tokens: tokens(15, 7), sentAs: "again", paused: true },
      { responseId: "msg_3", tokens: tokens(15, 9), sentAs: "continued" },
    ],
  });
});

test("Chat Completions: a fallback that goes on from a prefix", async () => {
  const chunk = (id, delta, finish_reason = null) => ({ id, choices: [{ index: 0, delta, finish_reason }] });
  const usage = { id: "two", choices: [], usage: { prompt_tokens: 12, completion_tokens: 3 } };
  const run = await stored(
    {
      env: { UPSTREAM_KIND: "vllm", THROUGHLINE_FALLBACKS: "big=small" },
      path: "/v1/chat/completions",
      body: { model: "big", messages: [{ role: "user", content: "Q" }], stream: true },
    },
    streamOf(sse(chunk("one", { role: "assistant", content: "The lake" })), "silence"),
    streamOf(sse(chunk("two", { content: " is large." }), chunk("two", {}, "stop"), usage, DONE)),
  );
  expect(run).toEqual({
    status: "completed",
    legs: [
      { responseId: "one" },
      { responseId: "two", model: "small", sentAs: "prefix", tokens: tokens(12, 3) },
    ],
  });
});

const APPROVAL = { type: "mcp_approval_request", id: "ask", name: "send", arguments: "{}" };

function responseWith(id, item, more = {}) {
  const events = [
    { type: "response.created", response: { id, status: "in_progress", ...more } },
    { type: "response.output_item.added", output_index: 0, item },
    { type: "response.output_item.done", output_index: 0, item },
    {
      type: "response.completed",
      response: { id, status: "completed", output: [item], usage: { input_tokens: 20, output_tokens: 4 } },
    },
  ];
  return events.map((event, sequence_number) => ({ ...event, sequence_number }));
}

test("Responses that are not stored: a second attempt that ends in a call", async () => {
  const call = { type: "function_call", id: "fc", call_id: "c", name: "weather", arguments: "{}" };
  const run = await stored(
    openaiRun({ input: "Q", store: false, stream: true }),
    streamOf(sse(...responseWith("resp_1", call).slice(0, 2)), "reset"),
    streamOf(sse(...responseWith("resp_2", call))),
  );
  expect(run).toEqual({
    status: "completed",
    awaits: "tool",
    legs: [
      { responseId: "resp_1", droppedHeld: true },
      { responseId: "resp_2", sentAs: "again", tokens: tokens(20, 4) },
    ],
  });
});

test("Responses in the background: one leg, however often it re-attaches", async () => {
  const events = responseWith("resp_1", APPROVAL, { background: true });
  const run = await stored(
    openaiRun({ input: "Q", stream: true }),
    streamOf(sse(...events.slice(0, 2)), "reset"),
    streamOf(sse(...events.slice(2))),
  );
  expect(run).toEqual({
    status: "completed",
    awaits: "approval",
    legs: [{ responseId: "resp_1", reattaches: 1, tokens: tokens(20, 4), lostStream: true }],
  });
});

test("a Supervisor: a checkpoint, and then a request for approval", async () => {
  const run = await stored(
    {},
    streamOf(
      sse(done(message("One."), { id: "resp_1" }), done({ type: "task_continue_request", id: "cp" }), DONE),
    ),
    streamOf(sse(...responseWith("resp_2", APPROVAL), DONE)),
  );
  expect(run).toEqual({
    status: "completed",
    awaits: "approval",
    legs: [{ responseId: "resp_1" }, { responseId: "resp_2", sentAs: "continued", tokens: tokens(20, 4) }],
  });
});
