/** Each protocol's replies, cut at every byte. The scenarios keep a sample of these cuts on real sockets. */
import { describe, expect, test } from "vitest";
import { ANSWER, SHORT_ANSWER } from "../../src/simulator/messages/simulator.ts";
import { ASKING, background, eventsOf, gistOf, isBreak, openaiAt } from "../support/background.ts";
import { anthropicOf, asking, BROKEN, claude, nextTurn, textIn, whole } from "../support/claude.ts";
import { itemsIn, saidIn } from "../support/client.ts";
import { itemsOf, legAfter, SHAPES } from "../support/three-legs.ts";
import {
  claudeRun,
  eventsIn,
  fetchOf,
  openaiRun,
  playRun,
  remembering,
  served,
  streamOf,
  sweepCuts,
} from "../support/whole-run.ts";

/** Most cuts give the client the same bytes as their neighbours do, and the client reads those once. */
function oncePerReply(read) {
  const outcomes = new Map();
  return (reply) => {
    const key = `${reply.status} ${reply.breaks} ${reply.text}`;
    if (!outcomes.has(key)) outcomes.set(key, read(reply));
    return outcomes.get(key);
  };
}

describe.each([
  ["a reset", "reset"],
  ["a proper end of body", "end"],
])("cut at every byte by %s,", (_, ending) => {
  test.each(SHAPES)(
    "a Supervisor's three legs are whole and every frame parses, in the $dialect dialect with lifecycle: $lifecycle",
    async (shape) => {
      const upstream = remembering(({ text }) => streamOf(legAfter(JSON.parse(text).input, shape)));
      const check = oncePerReply((reply) => {
        const events = eventsIn(reply);
        expect([events.find(({ type }) => type === "error"), saidIn(itemsIn(events))]).toEqual([
          undefined,
          saidIn(itemsOf(shape.text)),
        ]);
      });
      const setup = { env: { THROUGHLINE_DIALECT: shape.dialect } };
      const legs = await sweepCuts(setup, upstream, { ending }, ({ reply }) => check(reply));
      expect([legs.length, Buffer.concat(legs.map(({ bytes }) => bytes)).length > 900]).toEqual([3, true]);
    },
  );

  test.each([true, false])(
    "Claude's legs give a whole message that the next turn can use, or an error, with stream: %s",
    async (stream) => {
      const simulator = await claude();
      const outcomes = new Set();
      const check = oncePerReply(async (reply) => {
        const client = anthropicOf(simulator, { fetch: fetchOf(reply) });
        const message = await whole(client, stream).catch((error) => error);
        if (message instanceof Error) return outcomes.add(message.message);
        expect([textIn(message), message.stop_reason]).toEqual([ANSWER, "end_turn"]);
        return outcomes.add(textIn(await anthropicOf(simulator).messages.create(nextTurn(message))));
      });
      const setup = claudeRun(asking("Q", { stream }));
      const legs = await sweepCuts(setup, remembering(served(simulator)), { ending }, ({ reply }) =>
        check(reply),
      );
      expect(legs).toHaveLength(3);
      // Only a client that has seen half a call or half a thought cannot be helped.
      expect(outcomes).toEqual(new Set(stream ? [SHORT_ANSWER, BROKEN] : [SHORT_ANSWER]));
    },
  );
});

test("a background response's create that is reset at any byte gives the same, or a break if no event had come", async () => {
  const simulator = await background();
  const [setup, upstream] = [openaiRun({ ...ASKING, stream: true }), remembering(served(simulator))];
  const outcomeOf = oncePerReply((reply) =>
    eventsOf(openaiAt(simulator, { fetch: fetchOf(reply) })).then(
      (events) => JSON.stringify(gistOf(events)),
      (error) => (isBreak(error) ? "a break" : error),
    ),
  );
  const unbroken = await outcomeOf((await playRun(setup, upstream)).reply);
  expect(unbroken).toContain("response.completed");
  const firstEventEnd = simulator.requests[0].sent.indexOf("\n\n") + 2;
  await sweepCuts(setup, upstream, { ending: "reset" }, async ({ reply, requests }, { byte }) => {
    expect(await outcomeOf(reply)).toBe(byte < firstEventEnd ? "a break" : unbroken);
    expect(requests.filter(({ method }) => method === "POST").length).toBe(1);
  });
});
