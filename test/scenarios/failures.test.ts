import { describe, expect, test } from "vitest";
import { STREAM_ERROR } from "../../src/simulator/supervisor/agent.ts";
import { SWITCHES } from "../../src/simulator/supervisor/switches.ts";
import { ask, collect, saidIn } from "../support/client.ts";
import {
  at,
  checkpoint,
  cutAfter,
  DONE,
  delta,
  done,
  FIRST_LEG,
  gate,
  gateway,
  LAST_LEG,
  message,
  openaiOf,
  scripted,
  sse,
  stage,
  status,
  streaming,
} from "../support/stage.ts";

const REQUEST = { model: "agent", input: "Q3?" };

const WAYS = {
  iteration: (proxy) => collect(openaiOf(proxy).responses.create({ ...REQUEST, stream: true })),
  "no streaming": (proxy) => openaiOf(proxy, { maxRetries: 2 }).responses.create(REQUEST),
  helper: (proxy) =>
    openaiOf(proxy, { defaultHeaders: { "x-throughline-dialect": " OpenAI" } })
      .responses.stream(REQUEST)
      .finalResponse(),
};

describe.each(["sparse", "full", "double"])("the openai client, from a %s upstream,", (lifecycle) => {
  test.each(["repeated", "missing"])("gets the whole answer in every way, with %s ids", async (ids) => {
    const { upstream, proxy } = await stage({ lifecycle, ids });
    const events = await WAYS.iteration(proxy);
    expect(
      saidIn(events.filter((event) => event.type.endsWith("item.done")).map((event) => event.item)),
    ).toEqual(upstream.whole());
    for (const way of [WAYS["no streaming"], WAYS.helper]) {
      const response = await way(proxy);
      expect([response.status, saidIn(response.output)]).toEqual(["completed", upstream.whole()]);
      expect(new Set(response.output.map((item) => item.id)).size).toBe(response.output.length);
      expect(response.output.every((item) => item.status === "completed")).toBe(true);
    }
  });

  test("can build every message from its deltas alone in the openai dialect", async () => {
    const { proxy } = await stage({ lifecycle, finalDone: false }, { THROUGHLINE_DIALECT: "openai" });
    const stream = openaiOf(proxy).responses.stream(REQUEST);
    const texts = new Map();
    stream.on("response.output_text.delta", (event) => texts.set(event.item_id, event.snapshot));
    const messages = (await stream.finalResponse()).output.filter((item) => item.type === "message");
    expect([...texts]).toEqual(messages.map((item) => [item.id, item.content[0].text]));
  });
});

const progress = (text) => [done(message(text)), done(checkpoint()), DONE];
const endless = (response) => {
  const more = () => response.write("x".repeat(65_536), (error) => error || more());
  streaming(response).write("data: ", more);
};
const flood = (response) => {
  let left = 1000;
  const more = () => left-- > 0 && response.write(sse(delta("x".repeat(10_000))), (error) => error || more());
  streaming(response);
  more();
};

describe.each([
  ["too_many_legs", [progress("more")], { THROUGHLINE_MAX_LEGS: "3" }],
  ["no_progress", [[done(checkpoint()), DONE]], {}],
  ["too_many_interruptions", [cutAfter(done(message("more")))], {}],
  ["upstream_interrupted", [cutAfter(delta("ha"))], { THROUGHLINE_ON_INTERRUPT: "fail" }],
  [
    "run_timeout",
    [(response) => streaming(response).write(sse(delta("ha")))],
    { THROUGHLINE_RUN_TIMEOUT: "500ms" },
  ],
  ["history_too_large", [progress("x".repeat(4_194_304))], {}],
  ["event_too_large", [endless], { THROUGHLINE_MAX_EVENT_SIZE: "1MiB" }],
  ["run_too_large", [flood], { THROUGHLINE_MAX_LOG_SIZE: "1MiB" }],
  ["credential_expired", [FIRST_LEG, status(403, { message: "Token is expired." })], {}],
  [
    "upstream_error",
    [FIRST_LEG, status(500, "<html><h1>Oops</h1></html>", { "content-type": "text/html" })],
    {},
  ],
  [
    "upstream_invalid_response",
    [FIRST_LEG, status(200, "<html>Sign in</html>", { "content-type": "text/html" })],
    {},
  ],
])("%s", (code, replies, env) => {
  test.each(Object.keys(WAYS))("makes the openai client raise, with %s", async (way) => {
    const proxy = await gateway(await scripted(...replies), env);
    await expect(WAYS[way](proxy)).rejects.toMatchObject({ code });
    expect(proxy.logs.filter((line) => line.msg === "run ended").map((line) => line.detail)).toEqual([code]);
  });
});

test.each(SWITCHES.errorForm.options)(
  "an error of the form %s in leg two fails the run in the upstream's words",
  async (errorForm) => {
    const { upstream, proxy } = await stage({ errorStep: 4, errorForm });
    const answer = await proxy.post();
    expect(answer.events.slice(-2)).toMatchObject([
      { type: "response.failed", response: { status: "failed", error: { message: STREAM_ERROR } } },
      { type: "error", message: STREAM_ERROR, error: { message: STREAM_ERROR } },
    ]);
    expect(answer.text.endsWith("data: [DONE]\n\n")).toBe(true);
    const { json } = await proxy.retrieve(answer.id);
    expect([json.status, saidIn(json.output)]).toEqual(["failed", upstream.whole().slice(0, 6)]);
    for (const way of Object.values(WAYS)) await expect(way(proxy)).rejects.toThrow(STREAM_ERROR);
  },
);

test("a cancelled run closes its open item and makes the client raise", async () => {
  const { upstream, proxy } = await stage({}, { THROUGHLINE_DIALECT: "openai" });
  upstream.hold(at.delta(2));
  const stream = openaiOf(proxy).responses.stream(REQUEST);
  const raised = stream.finalResponse().catch((error) => error);
  const [started, halfway] = [stream.emitted("response.created"), gate()];
  stream.on("response.output_text.delta", ({ snapshot }) => snapshot === "Step 2: I am " && halfway.open());
  await halfway.opened;
  const cancelled = await openaiOf(proxy).responses.cancel((await started).response.id);
  expect(await raised).toMatchObject({ code: "run_cancelled" });
  expect(cancelled.output.at(-1)).toMatchObject({
    status: "incomplete",
    content: [{ text: "Step 2: I am " }],
  });
});

test("a failure after work began is a 400 that says not to retry", async () => {
  const { proxy } = await stage({ refuseStatus: 500, refuseBody: "html" });
  const answer = await proxy.post(ask("Q3?", { stream: false }));
  expect([answer.status, answer.headers["x-should-retry"]]).toEqual([400, "false"]);
  const message = "The upstream answered 500. The endpoint said no.";
  expect(answer.json).toEqual({
    error: { type: "invalid_request_error", code: "upstream_error", message, param: null },
    error_code: "UPSTREAM_ERROR",
    message,
  });
});

test("a failure after the 200 has gone breaks the connection, and the retry gets the error without a second run", async () => {
  const { upstream, proxy } = await stage({ errorStep: 2 }, { THROUGHLINE_COMMIT_AFTER: "10ms" });
  const hold = upstream.hold(at.toolResult(1));
  const request = ask("Q3?", { stream: false });
  const answer = await proxy.start(request);
  hold.release();
  await answer.ended;
  expect([answer.status, answer.whole, answer.json.message]).toEqual([200, false, STREAM_ERROR]);
  const retry = await proxy.post(request);
  expect([retry.id, retry.json.message, upstream.requests.length]).toEqual([answer.id, STREAM_ERROR, 1]);
});

test("an endless frame fails its own run and no other", async () => {
  const rest = gate();
  const slow = async (response) => {
    streaming(response).write(sse(done(message("one", "m1"))));
    response.end(sse(...(await rest.opened)));
  };
  const proxy = await gateway(await scripted(slow, endless));
  const other = await (await proxy.start(ask("other"))).until("one");
  expect((await proxy.post()).error.code).toBe("event_too_large");
  rest.open(LAST_LEG);
  expect(saidIn((await other.ended).items)).toEqual(["one", "two"]);
});

test("past the limit on concurrent runs, a request is told to come back", async () => {
  const { upstream, proxy } = await stage({}, { THROUGHLINE_MAX_RUNS: "1" });
  const hold = upstream.hold(at.toolResult(1));
  const first = await proxy.start(ask("first"));
  const second = await proxy.post();
  expect([second.status, second.json.error.code, second.headers["retry-after"]]).toEqual([
    503,
    "too_many_runs",
    "1",
  ]);
  hold.release();
  expect(saidIn((await first.ended).items)).toEqual(upstream.whole("first"));
});

test("with nobody to hand over to, a run that outlasts the drain fails visibly", async () => {
  const { upstream, proxy } = await stage();
  upstream.hold(at.toolResult(1));
  const answer = await (await proxy.start()).until("function_call");
  await proxy.stop();
  expect([(await answer.ended).terminal.type, answer.error.code]).toEqual([
    "response.failed",
    "gateway_restarting",
  ]);
});
