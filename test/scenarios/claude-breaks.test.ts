import { describe, expect, test } from "vitest";
import { ANSWER, SHORT_ANSWER } from "../../src/simulator/messages/simulator.ts";
import {
  anthropicOf,
  asking,
  BROKEN,
  claude,
  claudeStage,
  eventsThrough,
  KIND,
  MAY_PAUSE,
  nextTurn,
  textIn,
  whole,
} from "../support/claude.ts";
import { logged, portOf, redis, relay, replicaProcess } from "../support/fleet.ts";
import { gate } from "../support/stage.ts";

const AT_ONCE = 10;
/** A sample. `test/core/cuts.test.ts` makes the cut at every byte. */
const CUT_EVERY = 293;

/** Breaks one leg of each request in the way that its `metadata` says. */
function faultsAsAsked() {
  const legsOf = new Map();
  return ({ body: { metadata } }) => {
    const leg = legsOf.get(metadata?.user_id) ?? 0;
    legsOf.set(metadata?.user_id, leg + 1);
    const { at, fault } = JSON.parse(metadata?.user_id ?? "{}");
    return at === leg ? fault : undefined;
  };
}

const broken = (at, fault) => asking("Q", { metadata: { user_id: JSON.stringify({ at, fault }) } });

describe.each([true, false])("with stream: %s,", (streams) => {
  test("a leg that is cut gives a whole message that the next turn can use, or an error", async () => {
    const { client, direct, upstream } = await claudeStage({ fault: faultsAsAsked() });
    await whole(client, streams);
    const cuts = upstream.requests.flatMap(({ sent }, at) =>
      Array.from({ length: sent.length / CUT_EVERY }, (_, cut) =>
        broken(at, { cutAt: cut * CUT_EVERY, how: (cut + streams) % 2 ? "reset" : "end" }),
      ),
    );
    const outcomes = [];
    // Every request here breaks, so it takes others to fill the budget for attempts.
    for (let request = 0; request < 5 * AT_ONCE; request++) await whole(client, streams, asking("refuse"));
    const work = async () => {
      for (let request = cuts.pop(); request; request = cuts.pop()) {
        const message = await whole(client, streams, request).catch((error) => error);
        if (message instanceof Error) outcomes.push(message.message);
        else {
          expect([textIn(message), message.stop_reason], request.metadata.user_id).toEqual([
            ANSWER,
            "end_turn",
          ]);
          outcomes.push(textIn(await direct.messages.create(nextTurn(message))));
        }
      }
    };
    await Promise.all(Array.from({ length: AT_ONCE }, work));
    // Only a client that has seen half a call or half a thought cannot be helped.
    expect(new Set(outcomes)).toEqual(new Set(streams ? [SHORT_ANSWER, BROKEN] : [SHORT_ANSWER]));
  });
});

test("an overload in mid-text is mended, unless mending is off", async () => {
  const request = broken(2, { errorAfter: await eventsThrough("text_delta", 2) });
  const { client } = await claudeStage({ fault: faultsAsAsked() });
  const message = await whole(client, true, request);
  expect([textIn(message), JSON.stringify(message).includes("cut off")]).toEqual([ANSWER, false]);
  expect(textIn(await whole(client, true, nextTurn(message)))).toBe(SHORT_ANSWER);

  const strict = await claudeStage({ fault: faultsAsAsked() }, { THROUGHLINE_ON_INTERRUPT: "fail" });
  await expect(whole(strict.client, true, request)).rejects.toMatchObject({
    error: { error: { type: "overloaded_error" } },
  });
  expect(strict.upstream.requests).toHaveLength(3);
});

test("if the API refuses a cut that it did not make, the client gets the first failure", async () => {
  const request = broken(0, { errorAfter: (await eventsThrough("web_search_tool_result", 0)) + 1 });
  const { client, upstream } = await claudeStage({ fault: faultsAsAsked(), acceptsOwnCutsOnly: true });
  await expect(whole(client, true, request)).rejects.toMatchObject({
    error: { error: { type: "overloaded_error" } },
  });
  expect(upstream.requests.map(({ status }) => status)).toEqual([200, 400]);
});

test.each([
  ["obeys", ANSWER],
  ["starts-again", ANSWER],
  ["says-else", BROKEN],
  ["adds-nothing", BROKEN],
])("after a stall in the first text, a model that %s gives: %s", async (afterQuote, outcome) => {
  const holdAfter = await eventsThrough("text_delta", 0);
  const fault = (_, index) => (index === 0 ? { holdAfter, until: gate().opened } : undefined);
  const { client } = await claudeStage({ fault, afterQuote }, { THROUGHLINE_IDLE_TIMEOUT: "1s" });
  const message = await whole(client, true).catch((error) => error);
  expect(message instanceof Error ? message.message : textIn(message)).toBe(outcome);
  if (outcome === ANSWER) expect(textIn(await whole(client, true, nextTurn(message)))).toBe(SHORT_ANSWER);
});

test("if the API refuses several legs as one message, the next turn gets its own error", async () => {
  const { client } = await claudeStage({ refusesMergedTurns: true });
  const message = await whole(client, true);
  expect(textIn(message)).toBe(ANSWER);
  await expect(whole(client, true, nextTurn(message))).rejects.toMatchObject({ status: 400 });
});

async function pool(heldLeg, holdAfter, env = {}) {
  const released = gate();
  const fault = (_, index) => (index === heldLeg ? { holdAfter, until: released.opened } : undefined);
  const [upstream, store] = await Promise.all([claude({ fault, deltaMs: 5 }), redis()]);
  const [a, b] = await Promise.all([0, 1].map(() => replicaProcess(upstream, store, { ...KIND, ...env })));
  const held = () => expect.poll(() => upstream.requests[heldLeg]?.held).toBe(true);
  return { upstream, a, b, held, release: released.open };
}

test("after kill -9, a client that does not stream gets the whole answer by its own retry", async () => {
  const { upstream, a, b, held } = await pool(2, 4);
  const balancer = await relay(() => [a, b].map(portOf));
  const answer = whole(anthropicOf(balancer, { maxRetries: 2 }), false);
  await held();
  await a.kill();
  expect(textIn(await answer)).toBe(ANSWER);
  const blocksSent = upstream.requests.map(({ body }) => body.messages[1]?.content.length ?? 0);
  expect(blocksSent).toEqual([0, 5, 9, 9]);
});

test.each([true, false])(
  "a client whose replica was frozen until its run was abandoned has a broken connection, with stream: %s",
  async (streams) => {
    const { a, b, held, release } = await pool(2, 4, { THROUGHLINE_ABANDON_AFTER: "1s" });
    const outcome = whole(anthropicOf(a), streams, MAY_PAUSE).catch((error) => error);
    await held();
    a.child.kill("SIGSTOP");
    await logged(b, "run ended");
    a.child.kill("SIGCONT");
    expect((await outcome).message).toMatch(/^Connection (error|to .* failed)/);
    release();
  },
);

test("a stream that is ahead of the log at a takeover breaks, and has no word twice", async () => {
  const { a, b, held, release } = await pool(2, await eventsThrough("text_delta", 2));
  const stream = anthropicOf(a).messages.stream(MAY_PAUSE);
  const outcome = stream.finalMessage().catch((error) => error);
  let text = "";
  stream.on("text", (delta) => {
    text += delta;
    if (delta.startsWith("It covers")) a.child.kill("SIGSTOP");
  });
  await held();
  await logged(b, "takeover");
  a.child.kill("SIGCONT");
  await logged(b, "run ended");
  release();
  const result = await outcome;
  // On a slow machine the delta may have been stored before the signal came.
  if (result instanceof Error) expect(result.message).toBe(BROKEN);
  else expect(text).toBe(ANSWER);
  expect(ANSWER.startsWith(text)).toBe(true);
});
