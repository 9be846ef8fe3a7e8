/** A tool that the server runs, and that acts, is never begun twice, even where the client saw nothing of it. */
import { describe, expect, test } from "vitest";
import { HOLD_LEVELS } from "../../src/protocols/mending/hold.ts";
import { wire } from "../support/background.ts";
import { asking, blocksOf, calling, framesOf, opening, saying, start } from "../support/claude.ts";
import { sse } from "../support/stage.ts";
import { STATELESS, statelessRun } from "../support/stateless.ts";
import { claudeRun, playRun, streamOf } from "../support/whole-run.ts";

const { lifecycle, message } = wire;
const MCP_CALL = { type: "mcp_call", id: "mcp_1", name: "order", arguments: "{}", output: "Ordered" };

/** Each leg gets the next of these streams, which is then reset. The last stream is repeated. */
function resetting(...streams) {
  let leg = 0;
  return () => streamOf(streams[Math.min(leg++, streams.length - 1)], "reset");
}

/** A response with these items, and no ending. */
const unfinished = (...items) => sse(...lifecycle(items).slice(0, -1));

describe.each(["none", "calls", "thinking"])(
  "with `%s`, a discarded reply that began such a call",
  (hold) => {
    test("is Claude's last attempt", async () => {
      const body = asking("Q", { stream: true, mcp_servers: [{ type: "url", name: "shop" }] });
      const upstream = resetting(
        framesOf([start(), ...opening(saying("I will "))]),
        framesOf([start(), ...blocksOf([calling("a", "order", "mcp_tool_use")])]),
      );
      const { requests, reply } = await playRun(claudeRun(body, { THROUGHLINE_HOLD: hold }), upstream);
      expect([requests.length, reply.breaks]).toEqual([2, true]);
    });

    test("is a stateless response's last attempt", async () => {
      const body = { ...STATELESS, tools: [{ type: "mcp" }] };
      const upstream = resetting(unfinished(message("m", "I will")), unfinished(MCP_CALL));
      const { requests, reply } = await playRun(statelessRun(body, { hold }), upstream);
      expect([requests.length, reply.breaks]).toEqual([2, true]);
    });
  },
);

describe.each(HOLD_LEVELS)("with `%s`, a stateless response is not sent again", (hold) => {
  const SHELL_CALL = { type: "shell_call", id: "sh_1", call_id: "c", environment: null };

  test.each([
    [
      "a shell in the server's container",
      { type: "shell", environment: { type: "container_auto" } },
      SHELL_CALL,
    ],
    ["a tool that the gateway does not know", { type: "vendor:deploy" }, { type: "vendor:deploy", id: "d" }],
  ])("after the call of %s", async (_, tool, item) => {
    const stream = unfinished(item);
    const run = await playRun(statelessRun({ ...STATELESS, tools: [tool] }, { hold }), resetting(stream));
    expect([run.requests.length, run.reply.text, run.reply.breaks]).toEqual([1, stream, true]);
  });
});

test("a shell that the client runs is a call like any other, and is mended", async () => {
  const body = { ...STATELESS, tools: [{ type: "shell", environment: { type: "local" } }] };
  const call = { type: "shell_call", id: "sh_1", call_id: "c" };
  const whole = sse(...lifecycle([call]));
  const { reply } = await playRun(statelessRun(body), resetting(unfinished(call), whole));
  expect([reply.text, reply.breaks]).toEqual([whole, false]);
});

describe("a call that the request approves is under way from the start", () => {
  const approval = { type: "mcp_approval_response", approval_request_id: "ask_1", approve: true };
  const answered = { ...MCP_CALL, approval_request_id: "ask_1" };

  test.each([
    ["is not sent again before the call's result", [approval], [], 1],
    ["is mended after that result", [approval], [answered], 2],
    ["is mended if the result is in its input", [approval, answered], [], 2],
    ["is mended if it refuses the call", [{ ...approval, approve: false }], [], 2],
  ])("so the request %s", async (_, input, items, legs) => {
    const body = { ...STATELESS, input, tools: [{ type: "mcp" }] };
    const upstream = resetting(unfinished(...items), sse(...lifecycle([message("m", "Done.")])));
    const { requests, reply } = await playRun(statelessRun(body), upstream);
    expect([requests.length, reply.breaks]).toEqual([legs, legs === 1]);
  });
});
