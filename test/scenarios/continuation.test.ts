import { describe, expect, test } from "vitest";
import { PAUSE_NOTE } from "../../src/simulator/supervisor/history.ts";
import { ask, heartbeats, INVOCATIONS, saidIn } from "../support/client.ts";
import { portOf, relay } from "../support/fleet.ts";
import {
  at,
  checkpoint,
  DONE,
  delta,
  done,
  FIRST_LEG,
  gateway,
  LAST_LEG,
  message,
  scripted,
  simulator,
  sse,
  stage,
  status,
  streaming,
} from "../support/stage.ts";

const fieldsOf = (upstream) =>
  upstream.requests.map(({ text }) => ("messages" in JSON.parse(text) ? "messages" : "input"));

describe("the follow-up", () => {
  test("is exactly as the vendor's page shows it, when the upstream takes only messages", async () => {
    const upstream = await scripted(
      FIRST_LEG,
      status(400, { error_code: "INVALID_PARAMETER_VALUE" }),
      LAST_LEG,
    );
    const answer = await (await gateway(upstream)).post();
    expect(saidIn(answer.items)).toEqual(["one", "two"]);
    expect(upstream.requests[2].body).toEqual({
      messages: [
        { role: "user", content: "Q3?" },
        message("one", "m1"),
        { type: "task_continue_request", id: "continue_1", step: 1 },
        { type: "task_continue_response", continue_request_id: "continue_1" },
      ],
      databricks_options: { long_task: true },
      stream: true,
    });
  });

  test.each([
    ["input", "auto", ["input", "input", "input", "input"]],
    ["messages", "auto", ["input", "input", "messages", "messages", "messages"]],
    ["messages", "messages", ["input", "messages", "messages", "messages"]],
  ])(
    "reaches an upstream that takes only %s, with the setting %s",
    async (followUpField, setting, fields) => {
      let traffic = "";
      const upstream = await simulator({ followUpField });
      const tapped = await relay(
        () => [portOf(upstream)],
        (chunk) => {
          traffic += chunk;
        },
      );
      const answer = await (await gateway(tapped, { THROUGHLINE_FOLLOW_UP_FIELD: setting })).post();
      expect(saidIn(answer.items)).toEqual(upstream.whole());
      expect(traffic.match(/(?<=")(input|messages)(?=":\[)/g)).toEqual(fields);
    },
  );

  test("is not tried in the other field when the setting fixes it", async () => {
    const { proxy } = await stage({ followUpField: "messages" }, { THROUGHLINE_FOLLOW_UP_FIELD: "input" });
    expect((await proxy.post()).error.message).toMatch(/"input" is not supported/);
  });

  test("keeps the client's own field when that is messages", async () => {
    const upstream = await scripted(FIRST_LEG, LAST_LEG);
    await (await gateway(upstream)).post({
      messages: ask().input,
      stream: true,
      databricks_options: { long_task: true },
    });
    expect(fieldsOf(upstream)).toEqual(["messages", "messages"]);
  });

  test("keeps exact numbers, the query, the headers and the right length", async () => {
    const item = '{"type":"function_call_output","call_id":"c","output":"é","n":9007199254740993}';
    const upstream = await scripted(
      [`{"type":"response.output_item.done","item":${item},"x":1.0}`, done(checkpoint()), DONE],
      LAST_LEG,
    );
    const proxy = await gateway(upstream);
    const body =
      '{"input":[{"role":"user","content":"é"}],"custom_inputs":{"a":9007199254740993,"b":1.0},"stream":true}';
    const headers = {
      authorization: "Bearer t",
      "x-custom": "kept",
      traceparent: "00-1-2-01",
      "x-throughline-dialect": "upstream",
    };
    const answer = await proxy.call("POST", `${INVOCATIONS}?a=%2f&b='`, body, headers);

    expect(answer.text).toContain(`"item":${item},"x":1.0`);
    expect(upstream.requests[1].text).toContain(item);
    for (const request of upstream.requests) {
      expect(request.text).toContain('{"a":9007199254740993,"b":1.0}');
      expect(request.url).toBe(`${INVOCATIONS}?a=%2f&b='`);
      expect(request.headers).toMatchObject({
        authorization: "Bearer t",
        "x-custom": "kept",
        traceparent: "00-1-2-01",
      });
      expect(request.headers["x-throughline-dialect"]).toBeUndefined();
      expect(Number(request.headers["content-length"])).toBe(request.bytes.length);
    }
  });

  test.each([429, 503])("is retried after %i, as the same leg", async (code) => {
    const upstream = await scripted(
      FIRST_LEG,
      status(code),
      status(code, "<html>", { "retry-after": "0" }),
      LAST_LEG,
    );
    const { json } = await (await gateway(upstream)).post(ask("Q3?", { stream: false }));
    expect(saidIn(json.output)).toEqual(["one", "two"]);
    expect(json.throughline).toMatchObject({
      interruptions: 0,
      legs: [{ end: "checkpoint" }, { end: "ended" }],
    });
    expect(upstream.requests[3].text).toBe(upstream.requests[1].text);
  });

  test("is given up when Retry-After lies beyond the time for retries", async () => {
    const upstream = await scripted(
      FIRST_LEG,
      status(429, { message: "Slow down." }, { "retry-after": "301" }),
    );
    expect((await (await gateway(upstream)).post()).error).toMatchObject({
      code: "upstream_error",
      message: "Slow down.",
    });
  });

  test("never leaves on an idle connection, which the upstream might be closing", async () => {
    const used = new Set();
    const closeIfUsed = (events) => (response) => {
      if (used.has(response.socket)) return response.destroy();
      used.add(response.socket);
      return streaming(response).end(sse(...events));
    };
    const upstream = await scripted(
      closeIfUsed(FIRST_LEG),
      closeIfUsed([done(message("more")), done(checkpoint()), DONE]),
      closeIfUsed(LAST_LEG),
    );
    const answer = await (await gateway(upstream, { THROUGHLINE_ON_INTERRUPT: "fail" })).post();
    expect(saidIn(answer.items)).toEqual(["one", "more", "two"]);
  });
});

describe("a leg", () => {
  test("that hangs after its checkpoint is left behind", async () => {
    const { upstream, proxy } = await stage({ steps: 2, afterCheckpoint: "hang" });
    expect(saidIn((await proxy.post()).items)).toEqual(upstream.whole());
    await upstream.requests[0].closed;
  });

  test("that says more after its checkpoint still has the checkpoint last in the history", async () => {
    const { upstream, proxy } = await stage({ steps: 2, afterCheckpoint: "message" });
    expect(saidIn((await proxy.post()).items)).toContain(PAUSE_NOTE);
    expect(upstream.requests[1].history.slice(-3).map((item) => item.type)).toEqual([
      "message",
      "task_continue_request",
      "task_continue_response",
    ]);
  });

  test("whose message has only deltas at the checkpoint has finished it, in its place", async () => {
    const output = { type: "function_call_output", call_id: "c", output: "rows" };
    const upstream = await scripted(
      [delta("on"), delta("e"), done(output), done(checkpoint()), DONE],
      LAST_LEG,
    );
    await (await gateway(upstream)).post();
    expect(saidIn(upstream.requests[1].body.input)).toEqual(["one", "rows"]);
  });

  test.each([
    ["the same id", "m"],
    ["another id", "other"],
    ["no id", undefined],
  ])("holds a message once although its done event, with %s, repeats its deltas", async (_, id) => {
    const upstream = await scripted(
      [delta("on"), delta("e"), done({ ...message("one[1]"), id }), done(checkpoint()), DONE],
      LAST_LEG,
    );
    const { json } = await (await gateway(upstream)).post(ask("Q3?", { stream: false }));
    expect(saidIn(json.output)).toEqual(["one[1]", "two"]);
    expect(saidIn(upstream.requests[1].body.input)).toEqual(["one[1]"]);
  });

  test("that comes as JSON is continued if it holds a checkpoint, and relayed if not", async () => {
    const plain = '{"output": [], "n": 1.0}';
    const upstream = await scripted(
      status(200, { output: [message("one"), checkpoint()] }),
      status(200, { output: [message("two")] }),
      status(200, plain),
    );
    const proxy = await gateway(upstream);
    expect(saidIn((await proxy.post()).items)).toEqual(["one", "two"]);
    expect((await proxy.post()).text).toBe(plain);
  });

  test("that is incomplete by the upstream's own word ends the run so", async () => {
    const response = {
      status: "incomplete",
      incomplete_details: { reason: "max_output_tokens" },
      output: [],
    };
    const upstream = await scripted([done(message("one")), { type: "response.incomplete", response }]);
    const { terminal } = await (await gateway(upstream)).post();
    expect(terminal).toMatchObject({
      type: "response.incomplete",
      response: { ...response, output: [message("one")] },
    });
  });
});

describe("the seams", () => {
  test("show one opening, one terminal event and contiguous indexes", async () => {
    const { proxy } = await stage({ lifecycle: "double", steps: 4 });
    const answer = await proxy.post();
    const types = answer.events.filter((event) => event.response).map((event) => event.type);
    expect(types).toEqual(["response.created", "response.in_progress", "response.completed"]);
    expect(
      answer.events.filter((event) => event.type.endsWith("item.done")).map((event) => event.output_index),
    ).toEqual([...answer.items.keys()]);
    expect(answer.terminal.response.output).toEqual(answer.items);
    expect(answer.terminal.response.usage.total_tokens).toBe(answer.items.length);
    expect(answer.text).not.toContain("task_continue");
  });

  test("rename an id that an earlier leg used, and raise steps that start again", async () => {
    const leg = (text, last) => [
      delta(text, "m", { step: 1 }),
      done(message(text), { step: 2 }),
      ...last,
      DONE,
    ];
    const upstream = await scripted(leg("one", [done(checkpoint())]), leg("two", []));
    const { events } = await (await gateway(upstream)).post();
    expect(events.map((event) => [event.item_id ?? event.item.id, event.step])).toEqual([
      ["m", 1],
      ["m", 2],
      ["m_leg2", 3],
      ["m_leg2", 4],
    ]);
  });

  test("keep what rode on a hidden event, and each leg's request id", async () => {
    const { upstream, proxy } = await stage({ steps: 2 });
    const { json } = await proxy.post(ask("Q3?", { stream: false }));
    const [first, second] = upstream.requests.map(({ response }) => response.getHeader("x-request-id"));
    expect(json.throughline.legs).toMatchObject([
      { request_id: first, databricks_output: { databricks_request_id: first } },
      { request_id: second },
    ]);
    expect(json.databricks_output.databricks_request_id).toBe(second);
  });

  test("let unknown events through as they came", async () => {
    const chunk = '{"id": "chat-1", "choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}]}';
    const proxy = await gateway(await scripted([chunk, "not json", '{"a": 1.0}']));
    expect((await proxy.post()).text).toBe(sse(chunk, "not json", '{"a": 1.0}', DONE));
    expect(saidIn((await proxy.post(ask("Q3?", { stream: false }))).json.output)).toEqual(["hi"]);
  });
});

describe("an approval", () => {
  test.each([false, true])(
    "ends the run for the client to answer (with a checkpoint: %s)",
    async (checkpointWithApproval) => {
      const { upstream, proxy } = await stage({ steps: 4, approvalStep: 3, checkpointWithApproval });
      const first = await proxy.post();
      const request = first.items.at(-1);
      expect([request.type, first.error, upstream.stepsRun()]).toEqual([
        "mcp_approval_request",
        undefined,
        [1, 2],
      ]);

      const approval = { type: "mcp_approval_response", approval_request_id: request.id, approve: true };
      const second = await proxy.post({ input: [...ask().input, ...first.items, approval], stream: true });
      expect(saidIn([...first.items, ...second.items])).toEqual(upstream.whole());
      expect(upstream.stepsRun()).toEqual([1, 2, 3, 4]);
    },
  );
});

describe("a waiting client", () => {
  test("gets heartbeats in a silence, and headers that stop proxies from buffering", async () => {
    const { upstream, proxy } = await stage({}, { THROUGHLINE_HEARTBEAT: "20ms" });
    const hold = upstream.hold(at.toolResult(1));
    const answer = await (await proxy.start()).until(heartbeats(2));
    hold.release();
    expect(saidIn((await answer.ended).items)).toEqual(upstream.whole());
    expect(answer.headers).toMatchObject({ "x-accel-buffering": "no", "x-request-id": expect.any(String) });
    expect(answer.id).toMatch(/^resp_\w{32,59}$/);
    expect(answer.text).not.toMatch(/^(id|retry):/m);
  });

  test("that does not stream gets white space and then one reply from one run", async () => {
    const { upstream, proxy } = await stage(
      {},
      { THROUGHLINE_HEARTBEAT: "20ms", THROUGHLINE_COMMIT_AFTER: "20ms" },
    );
    const hold = upstream.hold(at.toolResult(4));
    const answer = await (await proxy.start(ask("Q3?", { stream: false }))).until("   ");
    hold.release();
    expect(saidIn((await answer.ended).json.output)).toEqual(upstream.whole());
    expect(upstream.stepsRun()).toEqual([1, 2, 3, 4, 5, 6]);
  });

  test("that leaves has its run cancelled and the upstream request closed", async () => {
    const { upstream, proxy } = await stage({}, { THROUGHLINE_ABANDON_AFTER: "50ms" });
    const hold = upstream.hold(at.toolResult(1));
    const answer = await (await proxy.start()).until("function_call");
    answer.leave();
    await (await hold.reached).closed;
    await expect.poll(async () => (await proxy.retrieve(answer.id)).json.status).toBe("cancelled");
  });
});
