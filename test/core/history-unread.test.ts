/** Most of a request is history. A leg that does not break must not pay for reading it. */
import { expect, test, vi } from "vitest";
import { RequestBody } from "../../src/core/json/request-body.ts";
import { asking, blocksOf, closing, framesOf, saying, start } from "../support/claude.ts";
import { claudeRun, openaiRun, playRun } from "../support/whole-run.ts";

const chunk = (delta, finish_reason = null) =>
  `data: ${JSON.stringify({ id: "c", choices: [{ index: 0, delta, finish_reason }] })}\n\n`;

test.each([
  [
    "Messages",
    claudeRun(asking("Q", { stream: true })),
    framesOf([start(), ...blocksOf([saying("Yes.")]), ...closing("end_turn")]),
  ],
  [
    "Chat Completions",
    { ...openaiRun(asking("Q", { stream: true })), path: "/v1/chat/completions" },
    `${chunk({ content: "Yes." })}${chunk({}, "stop")}data: [DONE]\n\n`,
  ],
])("a whole stream of %s never decodes or checks its history", async (_, setup, frames) => {
  const checked = vi.spyOn(RequestBody.prototype, "isValid", "get");
  const decoded = vi.spyOn(RequestBody.prototype, "textOf");
  const headers = { "content-type": "text/event-stream" };
  const { core } = await playRun(setup, () => ({
    status: 200,
    headers,
    bytes: Buffer.from(frames),
    ending: "end",
  }));
  expect(core.state.ending.status).toBe("completed");
  expect(checked).not.toHaveBeenCalled();
  expect(decoded).not.toHaveBeenCalledWith("messages");
});
