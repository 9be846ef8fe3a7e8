import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { ask, saidIn, textOf } from "../support/client.ts";
import { ended, fleet, logged } from "../support/fleet.ts";
import { launch } from "../support/processes.ts";
import {
  at,
  call,
  DONE,
  done,
  gate,
  gateway,
  LAST_LEG,
  message,
  openaiOf,
  scripted,
  stage,
} from "../support/stage.ts";

const STEERING = { THROUGHLINE_STEERING: "steer" };
const BACKGROUND = { background: true, stream: false };
const policy = (name) => ({ "x-throughline-steering": name });
const turn = (prompt, extra) => ask(prompt, { conversation: "trip", ...extra });
const promptsIn = ({ history }) => history.filter((item) => item.role === "user").map(textOf);
const firstLegOf = (upstream, prompt) => upstream.requests.find((request) => request.prompt === prompt);
const refusal = ({ status, json }) => [status, json.error.code];

/** A first turn, stopped inside its second tool call. */
async function busy(options = {}, body = turn("Rome")) {
  const set = await fleet({ ...options, env: { ...STEERING, ...options.env } });
  const hold = set.upstream.hold(at.toolResult(2));
  const rome = await (await set.a.start(body)).until('{\\"step\\":2}');
  return { ...set, hold, rome };
}

describe("Rome, then Paris, with the openai client on two replicas,", () => {
  const MODES = {
    streaming: (client, body) =>
      client.responses.stream(body, { headers: { "x-throughline-dialect": "openai" } }).finalResponse(),
    "not streaming": (client, body) => client.responses.create(body),
    "in the background": async (client, body) => {
      const { id } = await client.responses.create({ ...body, background: true });
      return client.responses.stream({ response_id: id }).finalResponse();
    },
  };

  test.each(Object.keys(MODES))("%s", async (mode) => {
    const { upstream, a, b } = await fleet({ env: STEERING, stepsPerLeg: 3 });
    const hold = upstream.hold(at.toolResult(2));
    // Were the turn not stopped at the boundary, it would hang here.
    upstream.hold((event, { prompt }) => prompt === "Rome" && event.step === 3);
    const first = MODES[mode](openaiOf(a), { model: "agent", input: "Rome", instructions: "Be brief." });
    await hold.reached;
    const id = a.logs.find((line) => line.msg === "run started").run;
    const second = MODES[mode](openaiOf(b), { model: "agent", input: "Paris", previous_response_id: id });
    await logged(a, "steer");
    hold.release();

    const [rome, paris] = await Promise.all([first, second]);
    expect(rome).toMatchObject({
      status: "incomplete",
      incomplete_details: { reason: "steered" },
      throughline: { pending_input_count: 1 },
    });
    expect(saidIn(rome.output)).toEqual(upstream.whole("Rome").slice(0, 4));
    expect(paris).toMatchObject({
      status: "completed",
      previous_response_id: id,
      throughline: { is_steered_turn: true },
    });
    expect(saidIn(paris.output)).toEqual(upstream.whole("Paris"));
    const sent = firstLegOf(upstream, "Paris");
    expect([promptsIn(sent), saidIn(sent.history)]).toEqual([["Rome", "Paris"], saidIn(rome.output)]);
    expect(Object.keys(JSON.parse(sent.text)).sort()).toEqual([
      "databricks_options",
      "input",
      "model",
      "stream",
    ]);
    await (await hold.reached).closed;
  });
});

test("the example in the docs runs", async () => {
  const { proxy } = await stage({
    deltaMs: 1,
    beforeEvent: (_, { prompt }) => prompt.includes("Rome") && new Promise(() => {}),
  });
  const [, example] = /```js\n(.*?)```/s.exec(readFileSync("docs/steering.md", "utf8"));
  const { stdout } = await launch(
    process.execPath,
    ["--input-type=module", "-e", example],
    { GATEWAY: `${proxy.url}/serving-endpoints` },
    ".",
  ).exited;
  expect(stdout).toMatch(/reason: 'steered'.*answer to "Actually, Paris"/s);
});

describe("an unchanged Databricks client", () => {
  const whole = (...prompts) => ({
    input: prompts.map((content) => ({ role: "user", content })),
    stream: true,
    context: { conversation_id: "c1", user_id: "u1" },
  });

  test("gains steering from the setting alone, and its body goes as it is", async () => {
    const { upstream, a, b, hold, rome } = await busy({}, whole("Rome"));
    const paris = await b.start(whole("Rome", "Paris"));
    await logged(a, "steer");
    hold.release();
    expect([(await rome.ended).terminal.response.incomplete_details, rome.error]).toEqual([
      { reason: "steered" },
      undefined,
    ]);
    expect(saidIn((await paris.ended).items)).toEqual(upstream.whole("Paris"));
    expect(JSON.parse(firstLegOf(upstream, "Paris").text)).toEqual({
      ...whole("Rome", "Paris"),
      databricks_options: { long_task: true },
    });
  });

  test("with steering off has its turns run side by side, with every field passed on", async () => {
    const { upstream, b, hold, rome } = await busy({ env: { THROUGHLINE_STEERING: "off" } }, whole("Rome"));
    const body = {
      ...whole("Paris"),
      conversation: "c",
      previous_response_id: "resp_theirs",
      agent_session_id: "s",
      if_last_input_id: "x",
    };
    await b.post(body);
    hold.release();
    expect(JSON.parse(firstLegOf(upstream, "Paris").text)).toEqual({
      ...body,
      databricks_options: { long_task: true },
    });
    expect(saidIn((await rome.ended).items)).toEqual(upstream.whole("Rome"));
  });
});

describe("a steered turn", () => {
  test("that reaches no boundary is cut after the grace, and leaves no orphan call", async () => {
    const { upstream, b, rome } = await busy({ env: { THROUGHLINE_STEER_GRACE: "50ms" } });
    expect(saidIn((await b.post(turn("Paris"))).items)).toEqual(upstream.whole("Paris"));
    expect((await rome.ended).terminal.type).toBe("response.incomplete");
    expect(firstLegOf(upstream, "Paris").history.at(-2).output).toMatch(/interrupted/);
  });

  test("finishes the message that it is in", async () => {
    const { upstream, a, b } = await fleet({ env: STEERING });
    const hold = upstream.hold(at.delta(2));
    upstream.hold(
      (event, { prompt }) => prompt === "Rome" && event.item?.type === "function_call" && event.step === 2,
    );
    const rome = await a.start(turn("Rome"));
    await hold.reached;
    await b.start(turn("Paris"));
    await logged(a, "steer");
    hold.release();
    expect(saidIn((await rome.ended).items)).toEqual(upstream.whole("Rome").slice(0, 3));
  });

  test("that reaches its own end first stays completed, and the steer is not lost", async () => {
    let finish;
    const upstream = await scripted((response) => {
      response
        .writeHead(200)
        .write('data: {"type":"response.output_text.delta","item_id":"m","delta":"one"}\n\n');
      finish = () => response.end(`data: ${JSON.stringify(done(message("one")))}\n\ndata: [DONE]\n\n`);
    }, LAST_LEG);
    const proxy = await gateway(upstream, STEERING);
    const first = await (await proxy.start(turn("Rome"))).until("one");
    const second = await proxy.start(turn("Paris"));
    await logged(proxy, "steer");
    finish();
    expect([(await ended(proxy, first.id)).status, saidIn((await second.ended).items)]).toEqual([
      "completed",
      ["two"],
    ]);
  });

  test("goes on if the turn that steered it is cancelled in time", async () => {
    const { upstream, a, b, hold, rome } = await busy();
    const { id } = await b.post(turn("Paris", BACKGROUND));
    await logged(a, "steer");
    await b.cancel(id);
    await expect.poll(() => a.runtimes[1].drivers.get(rome.id).run.state.steeredAt).toBeUndefined();
    hold.release();
    expect(saidIn((await rome.ended).items)).toEqual(upstream.whole("Rome"));
    await b.post(turn("Oslo"));
    expect(promptsIn(firstLegOf(upstream, "Oslo"))).toEqual(["Rome", "Oslo"]);
  });
});

test("a steer sent at each moment around the running turn's end is never lost", async () => {
  const { upstream, a, b } = await fleet({ env: STEERING, steps: 0 });
  for (let spins = 0; spins < 25; spins++) {
    const hold = upstream.hold(at.done);
    const first = await a.start(ask(`Rome ${spins}`));
    await hold.reached;
    const second = b.post(ask(`Paris ${spins}`, { previous_response_id: first.id }));
    for (let spin = 0; spin < spins; spin++) await new Promise(setImmediate);
    hold.release();
    expect(saidIn((await second).items)).toEqual(upstream.whole(`Paris ${spins}`));
    expect(saidIn(upstream.requests.at(-1).history)).toEqual(upstream.whole(`Rome ${spins}`));
  }
});

describe("queued turns", () => {
  test("are counted live, and one with a steering turn behind it ends without an upstream call", async () => {
    const { upstream, a, b, hold, rome } = await busy();
    const paris = await b.post(turn("Paris", BACKGROUND), policy("queue"));
    expect(paris.json).toMatchObject({ status: "queued", throughline: { is_steered_turn: false } });
    const oslo = await a.start(turn("Oslo"));
    const pending = async ({ id }) => (await b.retrieve(id)).json.throughline.pending_input_count;
    expect(await Promise.all([rome, paris, oslo].map(pending))).toEqual([2, 1, 0]);
    hold.release();
    await oslo.ended;
    expect(await ended(a, paris.id)).toMatchObject({
      status: "incomplete",
      output: [],
      throughline: { legs: [], pending_input_count: 0 },
    });
    expect(promptsIn(firstLegOf(upstream, "Oslo"))).toEqual(["Rome", "Paris", "Oslo"]);
  });

  test("with the policy queue wait, with heartbeats, for the whole of the turn before", async () => {
    const { upstream, b, hold } = await busy({ env: { THROUGHLINE_HEARTBEAT: "20ms" } });
    const paris = await (await b.start(turn("Paris"), policy("Queue"))).until("\n\n");
    hold.release();
    await paris.ended;
    const { history, text } = firstLegOf(upstream, "Paris");
    expect([saidIn(history), text.includes("task_continue")]).toEqual([upstream.whole("Rome"), false]);
  });

  test.each(["SIGKILL", "SIGTERM"])("survive %s of their replica", async (signal) => {
    const { upstream, a, b, hold } = await busy({ processes: true });
    const { id } = await b.post(turn("Paris", BACKGROUND), policy("queue"));
    await b.kill(signal);
    hold.release();
    expect(saidIn((await ended(a, id)).output)).toEqual(upstream.whole("Paris"));
  });

  test("steer a turn whose driver has died, with no further call for it", async () => {
    const { upstream, a, b, rome } = await busy({ processes: true });
    await a.kill();
    expect(saidIn((await b.post(turn("Paris"))).items)).toEqual(upstream.whole("Paris"));
    expect((await b.retrieve(rome.id)).json.incomplete_details).toEqual({ reason: "steered" });
    expect(upstream.requests.filter(({ prompt }) => prompt === "Rome")).toHaveLength(1);
  });

  test.each([
    ["x-stainless-retry-count", "1"],
    ["idempotency-key", "k"],
  ])("take effect once when a lost reply is retried with %s", async (name, value) => {
    const { upstream, a, b, hold, rome } = await busy();
    const steer = ask("Paris", { previous_response_id: rome.id, ...BACKGROUND });
    const lost = await a.post(steer, name === "idempotency-key" ? { [name]: value } : {});
    expect((await b.post(steer, { [name]: value })).id).toBe(lost.id);
    hold.release();
    await b.post(turn("Oslo"), policy("queue"));
    expect(promptsIn(firstLegOf(upstream, "Oslo"))).toEqual(["Rome", "Paris", "Oslo"]);
  });
});

test("each refusal comes as a status, before any stream", async () => {
  const { a, b, rome } = await busy({ env: { THROUGHLINE_MAX_PENDING: "1" } });
  expect(refusal(await b.post(turn("a"), policy("reject")))).toEqual([409, "conversation_locked"]);
  expect(refusal(await b.post(ask("a", { previous_response_id: "resp_unknown" })))).toEqual([
    400,
    "previous_response_not_found",
  ]);
  expect(refusal(await b.post(turn("a", { if_last_input_id: "resp_old" })))).toEqual([
    412,
    "last_input_id_precondition_failed",
  ]);

  const racers = await Promise.all(
    [a, b, a, b].map((replica, n) =>
      replica.post(ask(`racer ${n}`, { previous_response_id: rome.id, ...BACKGROUND })),
    ),
  );
  const [winner, ...losers] = racers.sort((x, y) => x.status - y.status);
  expect(losers.map(refusal)).toEqual(Array(3).fill([409, "conversation_fork_not_supported"]));
  expect(losers[0].json.error).toMatchObject({ type: "conflict", param: "previous_response_id" });
  const full = await b.post(turn("a", { if_last_input_id: winner.id }));
  expect([...refusal(full), full.headers["retry-after"]]).toEqual([429, "steering_queue_full", "1"]);
});

test("one name is a different conversation for each caller, user, session and endpoint", async () => {
  const { upstream, a, b } = await fleet({ env: STEERING, steps: 0 });
  const same = (prompt, extra) => turn(prompt, { context: { user_id: "u1" }, ...extra });
  await a.as("ada.1").post(same("first"));
  await b.as("bob").post(same("caller"));
  await b.as("ada.1").post(same("user", { context: { user_id: "u2" } }));
  await b.as("ada.1").post(same("session", { agent_session_id: "s" }));
  await b.as("ada.1").call("POST", "/serving-endpoints/other/invocations", same("endpoint"));
  await b.as("ada.2").post(same("second", { conversation: { id: "trip" } }));
  expect(upstream.requests.map(promptsIn)).toEqual([
    ["first"],
    ["caller"],
    ["user"],
    ["session"],
    ["endpoint"],
    ["first", "second"],
  ]);
});

describe("a supplied history", () => {
  test("has an approval directly after its request, and denies one that goes unanswered", async () => {
    const { upstream, proxy } = await stage({ steps: 1, approvalStep: 1 }, STEERING);
    const approve = ({ items }) => ({
      type: "mcp_approval_response",
      approval_request_id: items.at(-1).id,
      approve: true,
    });
    const mail = await proxy.post(turn("mail"));
    expect(saidIn((await proxy.post(turn("", { input: [approve(mail)] }))).items)).toEqual(
      upstream.whole("mail").slice(1),
    );
    const ignored = await proxy.post(turn("again"));
    const last = await proxy.post(turn("never mind"));
    const answers = upstream.requests.at(-1).history.filter((item) => item.type === "mcp_approval_response");
    expect([last.error, answers.map((item) => item.approve), upstream.calls.length]).toEqual([
      undefined,
      [true, false],
      1,
    ]);
    expect(refusal(await proxy.post(turn("", { input: [approve(ignored)] })))).toEqual([
      400,
      "invalid_request",
    ]);
  });

  test("lets the client bring the output of a call that was its own to run", async () => {
    const upstream = await scripted([done(call("mine")), done(call("forgotten")), DONE], LAST_LEG);
    const proxy = await gateway(upstream, STEERING);
    await proxy.post(turn("first"));
    await proxy.post(turn("", { input: [{ type: "function_call_output", call_id: "mine", output: "42" }] }));
    expect(upstream.requests[1].body.input.slice(3).map((item) => [item.call_id, item.output])).toEqual([
      ["forgotten", expect.stringMatching(/interrupted/)],
      ["mine", "42"],
    ]);
  });

  test("is as it was after the upstream refuses a turn, so that the client can send it again", async () => {
    const refuseSecond = ({ response }, count) => void (count === 2 && response.writeHead(429).end());
    const { upstream, proxy } = await stage({ steps: 0, onInvocation: refuseSecond }, STEERING);
    const next = ask("second", { previous_response_id: (await proxy.post(ask("first"))).id });
    expect([(await proxy.post(next)).status, (await proxy.post(next)).status]).toEqual([429, 200]);
    expect(promptsIn(upstream.requests.at(-1))).toEqual(["first", "second"]);
  });

  test("is an error, and never shorter, once part of it has been deleted", async () => {
    const { upstream, a } = await fleet({ env: STEERING, steps: 0, size: 1 });
    const first = await a.post(turn("first"));
    await a.post(turn("second", { store: false }));
    await a.post(turn("third"));
    expect(promptsIn(upstream.requests.at(-1))).toEqual(["first", "second", "third"]);
    await a.delete(first.id);
    expect(refusal(await a.post(turn("fourth")))).toEqual([400, "conversation_history_missing"]);
  });

  test.each([
    ["the gateway supplies it", (prompts) => turn(prompts.at(-1))],
    [
      "the client sends it whole",
      (prompts) => ({
        input: prompts.map((content) => ({ role: "user", content })),
        context: { conversation_id: "c" },
      }),
    ],
  ])("takes storage in step with its length when %s", async (_, bodyOf) => {
    const { a, store } = await fleet({ env: STEERING, steps: 0, size: 1 });
    const prompts = [];
    async function bytesAfter(turns) {
      while (prompts.length < turns) {
        prompts.push("x".repeat(2000));
        await a.post(bodyOf(prompts));
      }
      const keys = (await store.client.keys("*")).filter((key) => /:(run:|conversation)/.test(key));
      const values = await Promise.all(keys.map((key) => store.client.hvalsBuffer(key)));
      return values.flat().reduce((sum, value) => sum + value.length, 0);
    }
    const [few, many] = [await bytesAfter(4), await bytesAfter(40)];
    expect(many / few).toBeLessThan(11);
  });
});

test("a conversation goes on after a turn that was too large, and after a cancelled one is deleted", async () => {
  const { upstream, a, b, hold } = await busy({
    env: { THROUGHLINE_STEERING: "queue", THROUGHLINE_MAX_HISTORY_SIZE: "64KiB" },
  });
  const cancelled = await b.post(turn("Paris", BACKGROUND));
  await b.cancel(cancelled.id);
  await b.delete(cancelled.id);
  const large = await b.post(turn("x".repeat(70_000), BACKGROUND));
  hold.release();
  await a.post(turn("Oslo"));
  expect([(await ended(a, large.id)).error.code, promptsIn(firstLegOf(upstream, "Oslo"))]).toEqual([
    "history_too_large",
    ["Rome", "Oslo"],
  ]);
});

test("a refused turn that is sent again is in the history once, though another had queued behind it", async () => {
  const refusing = gate();
  const onInvocation = async ({ response }, count) =>
    void (count === 1 && response.writeHead(await refusing.opened).end());
  const { upstream, proxy } = await stage({ steps: 0, onInvocation }, { THROUGHLINE_STEERING: "queue" });
  const refused = proxy.post(turn("Rome"));
  await logged(proxy, "run started");
  await proxy.start(turn("Paris"));
  refusing.open(429);
  expect([(await refused).status, (await proxy.post(turn("Rome"))).status]).toEqual([429, 200]);
  expect(promptsIn(upstream.requests.at(-1))).toEqual(["Paris", "Rome"]);
});
