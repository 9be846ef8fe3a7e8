/** A tool that the server runs, and that acts, is never begun twice, even where the client saw nothing of it. */
import { describe, expect, test } from "vitest";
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
