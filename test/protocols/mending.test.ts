/** The bounds on mending a stream of Claude's, on a simulated clock. */
import { describe, expect, test } from "vitest";
import { AttemptBudget } from "../../src/core/run/attempt-budget.ts";
import {
  asking,
  blocksOf,
  calling,
  closing,
  failing,
  KIND,
  opening,
  start,
  text,
} from "../support/claude.ts";
import { Core, FIRST_IN_LINE } from "../support/core.ts";

const frame = (event) => ({ is: "frame", data: JSON.stringify(event), name: event.type });
const stream = (...events) => [{ is: "stream" }, ...events.map(frame)];
const stopped = (how) => ({ is: "stopped", how });
const refusal = (status, headers = {}) => ({
  is: "reply",
  reply: { status, headers, body: Buffer.from("{}") },
});

/** Answers the legs in turn, the last for ever. */
function play(legs, { request = {}, path = "/v1/messages", env = {}, budget } = {}) {
  const core = new Core({
    env: { ...KIND, ...env },
    path,
    body: asking("Q", { stream: true, ...request }),
    budget,
  });
  const arrive = (how) => core.step({ is: "arrived", how, place: FIRST_IN_LINE, cancelled: false });
  const sent = [];
  for (arrive("created"); !core.state.ending; ) {
    core.now = Math.max(core.now, core.state.notBefore);
    core.step({ is: "woken" });
    const send = core.step({ is: "prepared", replica: "a" }).effects.find((effect) => effect.do === "send");
    const inputs = legs[Math.min(sent.length, legs.length - 1)];
    sent.push({ at: core.now, ...send });
    for (const input of [{ is: "left" }, ...inputs]) {
      if (input !== "takeover") core.step(input);
      else {
        core.store();
        core.newDriver();
        arrive(input);
      }
    }
  }
  const waits = sent.slice(1).map(({ at }, before) => at - sent[before].at);
  return { sent, waits, ending: core.state.ending, frames: core.replay().frames };
}

const HALF = [...stream(start(), ...text("Half")), stopped("reset")];
const WHOLE = [...stream(start(), ...text("Half and half"), ...closing("end_turn")), stopped("body_ended")];

test("waits double from 250 ms to 8 s, and a mend is given up after a minute", () => {
  const { sent, waits, ending } = play([HALF, [refusal(529)]]);
  expect(waits.slice(0, 7)).toEqual([250, 500, 1000, 2000, 4000, 8000, 8000].map((wait) => wait + 25));
  expect([sent.at(-1).at, ending.breaks]).toEqual([60_000, true]);
  expect(play([HALF, [refusal(529)]], { env: { THROUGHLINE_RETRY_FOR: "2m" } }).sent.at(-1).at).toBe(120_000);
});

test("Retry-After only lengthens a wait", () => {
  const asks = (seconds) => [refusal(429, { "retry-after": seconds })];
  expect(play([HALF, asks("0"), asks("7"), WHOLE]).waits).toEqual([275, 525, 7025]);
});

test("three legs in a row that begin and show nothing end in the first failure", () => {
  const failingWith = (type) => stream(start(), failing(type));
  const { sent, frames } = play([failingWith("overloaded_error"), failingWith("api_error")]);
  expect([sent.length, frames.match(/event: error\ndata: (.*)/g)]).toEqual([
    3,
    [`event: error\ndata: ${JSON.stringify(failing("overloaded_error"))}`],
  ]);
});

test("a begun stream may be silent for four minutes, and a whole message for longer than any SDK waits", () => {
  expect(play([HALF, WHOLE]).sent.map(({ idleLimits }) => idleLimits)).toEqual([
    { status: 600_000, body: 240_000 },
    { status: 240_000, body: 240_000 },
  ]);
  expect(play([[refusal(400)]], { request: { stream: false } }).sent[0].idleLimits).toEqual({
    status: 3_600_000,
    body: 0,
  });
});

test("one stall in a run is mended", () => {
  const stall = (words) => [...stream(start(), ...text(words)), stopped("silence")];
  expect(play([stall("Half"), WHOLE]).ending.status).toBe("completed");
  const { sent, ending } = play([stall("Half"), stall("Half and"), WHOLE]);
  expect([sent.length, ending.breaks]).toEqual([2, true]);
});

test("attempts for runs that have shown nothing are ten, and one for every five requests", () => {
  const budget = new AttemptBudget();
  const legsOf = (legs) => play(legs, { budget }).sent.length;
  const overloaded = stream(start(), failing("overloaded_error"));
  expect(Array.from({ length: 50 }, () => legsOf([overloaded]) - 1).reduce((a, b) => a + b)).toBe(20);
  // Seams are outside the budget, and an attempt that ends whole is refunded.
  for (let request = 0; request < 5; request++) expect(legsOf([HALF, WHOLE])).toBe(2);
  for (let request = 0; request < 20; request++) expect(legsOf([overloaded, WHOLE])).toBe(2);
});

const MCP = { mcp_servers: [{ type: "url", name: "shop", url: "https://shop.test" }] };
const CODE = { tools: [{ type: "code_execution_20250825", name: "code_execution" }] };
const order = calling("a", "order", "mcp_tool_use");
const ordered = [{ type: "mcp_tool_result", tool_use_id: "a", content: [] }];
const broken = (...events) => [...stream(start(), ...events), stopped("reset")];

test.each([
  ["no call had begun", MCP, [broken()], 2],
  ["every call was answered", MCP, [broken(...blocksOf([order, ordered]))], 2],
  [
    "the tools only read",
    { tools: [{ type: "web_search_20250305" }, { name: "own" }] },
    [[stopped("reset")]],
    2,
  ],
  ["the leg was never read", MCP, [[stopped("reset")]], 1],
  ["the leg was never read, with code", CODE, [[stopped("reset")]], 1],
  [
    "the leg was never read, with a tool that nobody knows",
    { tools: [{ type: "robot_1" }] },
    [[stopped("reset")]],
    1,
  ],
  ["the leg does not stream", { ...MCP, stream: false }, [[stopped("reset")]], 1],
  ["another driver read the leg", MCP, [[...stream(start()), "takeover"]], 1],
  ["a call had begun", MCP, [broken(...opening(order))], 1],
  [
    "one of two calls was answered",
    MCP,
    [broken(...blocksOf([order, calling("b", "order", "mcp_tool_use"), ordered]))],
    1,
  ],
  [
    "the client's history left a call due",
    { ...MCP, messages: [{ role: "assistant", content: [order[0]] }] },
    [broken()],
    1,
  ],
  [
    "a pause left a call due",
    MCP,
    [stream(start(), ...blocksOf([order]), ...closing("pause_turn")), broken()],
    2,
  ],
  [
    "a proxy lost the follow-up",
    MCP,
    [stream(start(), ...blocksOf([order]), ...closing("pause_turn")), [refusal(504)]],
    2,
  ],
  ["the body names an agent", { agent: "shopper" }, [broken()], 1],
])("no action is repeated: if %s", (_, request, legs, requests) => {
  expect(play([...legs, WHOLE], { request }).sent).toHaveLength(requests);
});

test("a request to a hosted agent is never sent again", () => {
  expect(play([broken(), WHOLE], { path: "/agents/shopper/v1/messages" }).sent).toHaveLength(1);
});

test("a break inside nested server calls is handed over, since its history would lack the container", () => {
  const fetched = [{ type: "web_fetch_tool_result", tool_use_id: "b", content: {} }];
  const nested = [
    calling("a", "code_execution", "server_tool_use"),
    calling("b", "web_fetch", "server_tool_use"),
    fetched,
  ];
  const { sent, ending } = play([broken(...blocksOf(nested)), WHOLE]);
  expect([sent.length, ending.breaks]).toEqual([1, true]);
});

describe("a leg that does not stream, and has been silent for five minutes,", () => {
  const message = (stop_reason) => ({
    is: "reply",
    reply: {
      status: 200,
      headers: {},
      body: Buffer.from(JSON.stringify({ content: [order[0]], stop_reason })),
    },
  });

  /** The times at which it was sent a second time. */
  function sentBeside(request, script) {
    const core = new Core({ env: KIND, path: "/v1/messages", body: asking("Q", request) });
    const send = [{ is: "prepared", replica: "a" }, { is: "left" }];
    const steps = [{ is: "arrived", how: "created", place: FIRST_IN_LINE }, "send", ...script];
    return steps
      .flatMap((step) => (step === "send" ? send : step))
      .flatMap((step) => {
        if (typeof step === "number") core.now = step;
        const { effects } = core.step(typeof step === "number" ? { is: "woken" } : step);
        return effects.some((effect) => effect.do === "send_beside") ? core.now : [];
      });
  }
  const retried = { is: "retried" };

  test("is sent again beside itself only once its client has retried", () => {
    expect(sentBeside({}, [60_000, retried, 290_000, 300_000, retried, 900_000])).toEqual([300_000]);
  });

  test("or if it follows a pause, when the client can no longer retry", () => {
    expect(sentBeside({}, [message("pause_turn"), "send", 299_000, 300_000, 900_000])).toEqual([300_000]);
  });

  test("but never if it may act", () => {
    expect(sentBeside(MCP, [300_000, retried, message("pause_turn"), "send", 900_000])).toEqual([]);
  });
});
