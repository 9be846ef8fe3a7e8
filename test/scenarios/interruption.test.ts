import { describe, expect, test } from "vitest";
import { ask, DELTA, rises, saidIn, sequenceOf, textOf } from "../support/client.ts";
import {
  at,
  call,
  cutAfter,
  DONE,
  delta,
  done,
  FIRST_LEG,
  gateway,
  LAST_LEG,
  message,
  openaiOf,
  scripted,
  sse,
  stage,
  streaming,
} from "../support/stage.ts";

/** A prompt ends in a number, and the connection breaks just before that event of its run. */
function breakingAtPrompt(how) {
  const sent = new Map();
  const beforeEvent = (_, { prompt, response }) => {
    sent.set(prompt, (sent.get(prompt) ?? 0) + 1);
    if (sent.get(prompt) === Number(prompt.split(" ").at(-1))) response.socket[how]();
  };
  return { sent, beforeEvent };
}

const times = (list, value) => list.filter((one) => one === value).length;

describe.each([
  ["sparse", "destroy"],
  ["sparse", "resetAndDestroy"],
  ["full", "destroy"],
])("with a %s upstream whose socket gets %s", (lifecycle, how) => {
  test("a break at every event still ends in the whole answer", async () => {
    const { sent, beforeEvent } = breakingAtPrompt(how);
    const { upstream, proxy } = await stage({ steps: 4, lifecycle, beforeEvent });
    await proxy.post(ask("run 0"));
    const prompts = Array.from({ length: sent.get("run 0") }, (_, index) => `run ${index + 1}`);
    expect(prompts.length).toBeGreaterThan(50);

    await Promise.all(
      prompts.map(async (prompt) => {
        const answer = await proxy.post(ask(prompt));
        expect([prompt, answer.error, saidIn(answer.items)]).toEqual([
          prompt,
          undefined,
          upstream.whole(prompt),
        ]);
        expect(rises(sequenceOf(answer.events))).toBe(true);
        // Only the step in flight may run twice: one whose result the client had not had.
        const twice = [1, 2, 3, 4].filter((step) => times(upstream.stepsRun(prompt), step) > 1);
        const closed = answer.items.filter((item) => /interrupted/.test(item.output));
        if (how === "destroy") expect(twice.length).toBeLessThanOrEqual(closed.length);
      }),
    );
  });
});

test("the openai helper gets a clean answer wherever the break falls", async () => {
  const { sent, beforeEvent } = breakingAtPrompt("destroy");
  const { upstream, proxy } = await stage(
    { steps: 3, lifecycle: "full", beforeEvent },
    { THROUGHLINE_DIALECT: "openai" },
  );
  const run = (input) => openaiOf(proxy).responses.stream({ model: "agent", input }).finalResponse();
  await run("run 0");
  const prompts = Array.from({ length: sent.get("run 0") }, (_, index) => `run ${index + 1}`);
  const answers = await Promise.all(prompts.map(run));
  expect(answers.map(({ output }) => saidIn(output))).toEqual(prompts.map(upstream.whole));
});

test("a break at any event after an approval never repeats the approved call", async () => {
  let breakAt = 0;
  const beforeEvent = (_, { response }) => void (--breakAt === 0 && response.destroy());
  const { upstream, proxy } = await stage({ steps: 2, approvalStep: 1, beforeEvent });
  const outcomes = new Set();
  for (let event = 1; event <= 14; event++) {
    const prompt = `run ${event}`;
    const { items } = await proxy.post(ask(prompt));
    const approval = { type: "mcp_approval_response", approval_request_id: items.at(-1).id, approve: true };
    breakAt = event;
    const answer = await proxy.post({ input: [...ask(prompt).input, ...items, approval], stream: true });
    expect(times(upstream.stepsRun(prompt), 1)).toBe(1);
    if (!answer.error) expect(saidIn([...items, ...answer.items])).toEqual(upstream.whole(prompt));
    outcomes.add(answer.error?.code ?? "whole");
  }
  expect(outcomes).toEqual(new Set(["outcome_unknown", "whole"]));
});

test("a half-streamed message is closed with exactly the text sent, and left out of history and output", async () => {
  const upstream = await scripted(cutAfter(done(message("one", "m1")), delta("ha"), delta("lf")), LAST_LEG);
  const proxy = await gateway(upstream);
  const answer = await proxy.post();
  expect(answer.events.filter((event) => event.type === DELTA).map((event) => event.delta)).toEqual([
    "ha",
    "lf",
    "\n\n",
  ]);
  expect([answer.items[1].status, textOf(answer.items[1])]).toEqual(["incomplete", "half\n\n"]);
  expect(upstream.requests[1].body.input.map(textOf)).toEqual(["Q3?", "one", "continue"]);
  expect((await proxy.retrieve(answer.id)).json.output.map(textOf)).toEqual(["one", "two"]);
});

test("an unsettled call is closed as interrupted, and one that a later step settled is not", async () => {
  const upstream = await scripted(
    cutAfter(done(call("settled"), { step: 1 }), done(call("open"), { step: 2 })),
    LAST_LEG,
  );
  await (await gateway(upstream)).post();
  expect(upstream.requests[1].body.input.slice(3)).toEqual([
    { type: "function_call_output", call_id: "open", output: expect.stringMatching(/interrupted.*unknown/) },
    { role: "user", content: "continue" },
  ]);
});

test("a follow-up that finished nothing before a reset is sent again unchanged", async () => {
  const upstream = await scripted(FIRST_LEG, cutAfter(delta("ha")), LAST_LEG);
  const { json } = await (await gateway(upstream)).post(ask("Q3?", { stream: false }));
  expect([saidIn(json.output), json.throughline.interruptions]).toEqual([["one", "two"], 1]);
  expect(upstream.requests[2].text).toBe(upstream.requests[1].text);
});

test.each([
  ["after a finished message", [[done(message("a"))]], 0],
  ["after a terminal event", [[done(call("c")), { type: "response.completed", response: {} }]], 0],
  ["with [DONE] after a call that is the client's to run", [[done(call("c")), DONE]], 0],
  ["in mid-message", [[done(message("a", "m1")), delta("b")]], 1],
  ["in mid-call", [[done(call("c")), done(message("<name>analyst</name>"))]], 1],
  ["after a finished message, though an earlier leg had [DONE]", [FIRST_LEG, [done(message("a"))]], 1],
])("a body that ends %s is judged rightly", async (_, legs, interruptions) => {
  const proxy = await gateway(await scripted(...legs, LAST_LEG));
  const { json } = await proxy.post(ask("Q3?", { stream: false }));
  expect([json.status, json.throughline.interruptions]).toEqual(["completed", interruptions]);
});

test("a silence under the idle limit is survived, and one over it interrupts the leg", async () => {
  const patient = await stage({ steps: 1, toolMs: 1500 }, { THROUGHLINE_IDLE_TIMEOUT: "30s" });
  const impatient = await stage({ steps: 1 }, { THROUGHLINE_IDLE_TIMEOUT: "1s" });
  impatient.upstream.hold(at.toolResult(1));
  const answers = await Promise.all(
    [patient, impatient].map(({ proxy }) => proxy.post(ask("Q3?", { stream: false }))),
  );
  expect(answers.map(({ json }) => saidIn(json.output))).toEqual([
    patient.upstream.whole(),
    patient.upstream.whole(),
  ]);
  expect(answers.map(({ json }) => json.throughline.interruptions > 0)).toEqual([false, true]);
});

test("silence after a terminal event is a clean end", async () => {
  const upstream = await scripted((response) =>
    streaming(response).write(sse(done(message("a")), { type: "response.completed", response: {} })),
  );
  const { terminal } = await (await gateway(upstream, { THROUGHLINE_IDLE_TIMEOUT: "1s" })).post();
  expect([terminal.type, upstream.requests.length]).toEqual(["response.completed", 1]);
});

test("an upstream that refuses the mended history fails the run with its own words", async () => {
  const beforeEvent = (event, { response }) => void (at.toolResult(1)(event) && response.destroy());
  const { proxy } = await stage({ acceptsInterrupted: false, beforeEvent });
  expect((await proxy.post()).error.message).toBe("Unrecognised tool output.");
});
