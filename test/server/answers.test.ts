import { expect, test } from "vitest";
import { errorBody, GatewayError } from "../../src/core/errors.ts";
import { cancelled, NOT_ACCEPTED } from "../../src/core/run/failures.ts";
import { FrameList } from "../../src/core/sse/frame-list.ts";
import { AHEAD_OF_LOG } from "../../src/runtime/readers/reader.ts";
import { concludeEnding, concludeInterruption } from "../../src/server/routes/answers.ts";

const view = { retrievable: true, lastFrame: "", errorFrame: ({ message }) => message };
const AGENT = { streams: true, view, errorBody, isModelApi: false };
const MODEL = { ...AGENT, isModelApi: true };
const OUTAGE = { code: "store_unavailable", message: "The store is away." };
const BROKEN = { opened: true, breaks: true, failure: OUTAGE };

test.each([
  ["a success", { opened: true }, AGENT, {}, [true, "delivered_once_sent"]],
  ["a withdrawal", { failure: NOT_ACCEPTED }, AGENT, {}, [true, "delivered"]],
  ["a withdrawal at an edge", { failure: NOT_ACCEPTED }, AGENT, { viaEdge: true }, [false, undefined]],
  ["an outage at an edge", { failure: OUTAGE }, AGENT, { viaEdge: true }, [true, "delivered"]],
  ["an agent's late break", BROKEN, AGENT, { hasStatus: true }, [true, "lost"]],
  ["a model's late break", BROKEN, MODEL, { hasStatus: true }, [true, "delivered_once_sent"]],
  [
    "a mistaken abandonment",
    { failure: cancelled("no_reader") },
    MODEL,
    { isCreator: true },
    [true, undefined],
  ],
])("whether %s is answered, and what is recorded", (_, ending, style, connection, expected) => {
  const { answer, record } = concludeEnding({ ending, rest: new FrameList() }, style, connection);
  expect([answer !== undefined, record]).toEqual(expected);
});

test("a restart tells a client how to resume, and an edge to reconnect", () => {
  const error = new GatewayError({ code: "gateway_restarting", message: "Restarting." });
  expect(concludeInterruption(error, AGENT, false, " Resume.").answer.parts).toEqual(["Restarting. Resume."]);
  expect(concludeInterruption(error, AGENT, true, " Resume.")).toEqual({ record: "lost_until_edge_returns" });
});

test("a stream that is ahead of the log is broken for a model, and ended in words for an agent", () => {
  expect(concludeInterruption(AHEAD_OF_LOG, MODEL, false, "").answer.breaks).toBe(true);
  expect(concludeInterruption(AHEAD_OF_LOG, AGENT, false, "").answer.parts).toEqual([AHEAD_OF_LOG.message]);
});
