/** Unchanged clients with retries off, behind an edge, whose replica is killed or frozen. */
import { describe, expect, test } from "vitest";
import { ANSWER } from "../../src/simulator/responses/simulator.ts";
import { ASKING, background, deltasIn, eventsOf, holding, openaiAt } from "../support/background.ts";
import { anthropicOf, asking, leg, saying, textIn, whole } from "../support/claude.ts";
import { ask, collect, itemsIn, rises, saidIn, sequenceOf } from "../support/client.ts";
import { balancer, edgeTo } from "../support/edge.ts";
import { redis, replicaProcess } from "../support/fleet.ts";
import { at, gate, openaiOf, scripted, simulator, sse, streaming } from "../support/stage.ts";

/** All requests go to the first replica until `lose` has been called. */
async function pool(upstream, env = {}) {
  const store = await redis();
  const [a, b] = await Promise.all([0, 1].map(() => replicaProcess(upstream, store, env)));
  const reachable = [a];
  const edge = await edgeTo(await balancer(reachable), { THROUGHLINE_COMMIT_AFTER: "300ms" });
  const lose = (signal = "SIGKILL") => {
    reachable[0] = b;
    return signal === "SIGKILL" ? a.kill() : a.child.kill(signal);
  };
  return { edge, lose, reachable };
}

test("a Supervisor's clients get whole answers, wherever the kill finds them", async () => {
  const silent = gate();
  const upstream = await simulator({
    onInvocation: ({ prompt, history, response }) =>
      prompt.startsWith("headers") && history.length === 1 && !silent.over
        ? new Promise((resolve) => response.on("close", resolve))
        : undefined,
  });
  const moments = { delta: at.delta(1), tool: at.toolResult(2), answer: at.answerDelta, end: at.done };
  const holds = Object.entries(moments).map(([name, moment]) =>
    upstream.hold((event, { prompt }) => prompt.startsWith(name) && moment(event), 2),
  );
  const { edge, lose } = await pool(upstream);
  const { responses } = openaiOf(edge);
  const names = ["headers", ...Object.keys(moments)];
  const streams = names.map((name) =>
    collect(responses.create({ model: "agent", input: name, stream: true })),
  );
  const replies = names.map((name) => responses.create({ model: "agent", input: `${name}, plain` }));
  await Promise.all(holds.map(({ reached }) => reached));
  await expect
    .poll(() => upstream.requests.filter(({ prompt }) => prompt.startsWith("headers")).length)
    .toBe(2);
  await lose();
  silent.over = true;

  for (const [position, name] of names.entries()) {
    const events = await streams[position];
    expect([saidIn(itemsIn(events)), rises(sequenceOf(events))]).toEqual([upstream.whole(name), true]);
    expect(saidIn((await replies[position]).output)).toEqual(upstream.whole(`${name}, plain`));
  }
});

test("Claude's clients get whole messages through a kill in the text", async () => {
  const delta = (text) => ({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text } });
  const begins = (response) => {
    const message = { id: "msg", role: "assistant", content: [], usage: { input_tokens: 1 } };
    const block = { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } };
    streaming(response).write(sse({ type: "message_start", message }, block, delta("One, ")));
    responses.push(response);
  };
  const ends = leg("end_turn", [saying("One, two, three.")]);
  const responses = [];
  const upstream = await scripted(begins, begins, ends);
  const { edge, lose } = await pool(upstream, { UPSTREAM_KIND: "anthropic" });
  const plain = whole(anthropicOf(edge), false);
  const stream = anthropicOf(edge).messages.stream(asking());
  await stream.emitted("text");
  await expect.poll(() => responses.length).toBe(2);
  // A delta on its own is what a gateway without an edge sends before it stores it.
  for (const response of responses) response.write(sse(delta("two,")));
  await stream.emitted("text");
  await lose();
  expect([textIn(await stream.finalMessage()), textIn(await plain)]).toEqual([
    "One, two, three.",
    "One, two, three.",
  ]);
});

test("OpenAI's clients get whole responses, each made once", async () => {
  const hold = holding(19);
  const upstream = await background(hold);
  const { edge, lose } = await pool(upstream, { UPSTREAM_KIND: "openai" });
  const client = openaiAt(edge);
  const { data } = await client.responses.create({ ...ASKING, stream: true }).withResponse();
  const events = [];
  for await (const event of data) {
    events.push(event);
    if (event.sequence_number === 18) await lose().then(hold.release);
  }
  expect([deltasIn(events), rises(sequenceOf(events)), upstream.responses.length]).toEqual([ANSWER, true, 1]);
  expect(deltasIn(await eventsOf(client))).toBe(ANSWER);
});

describe("a stream goes on", () => {
  test("if its replica freezes, and closes nothing", async () => {
    const upstream = await simulator();
    const hold = upstream.hold(at.delta(2));
    const { edge, lose, reachable } = await pool(upstream);
    const answer = await edge.start();
    await hold.reached;
    const [frozen] = reachable;
    lose("SIGSTOP");
    // The balancer has not noticed, and sends the edge there once more.
    reachable.push(frozen);
    expect(saidIn((await answer.ended).items)).toEqual(upstream.whole());
  });

  test("if its replica's drain ends under it", async () => {
    const upstream = await simulator();
    const hold = upstream.hold(at.delta(2));
    const { edge, lose } = await pool(upstream, { THROUGHLINE_DRAIN: "0s" });
    const answer = await edge.start();
    await hold.reached;
    lose("SIGTERM");
    expect([saidIn((await answer.ended).items), answer.error]).toEqual([upstream.whole(), undefined]);
  });

  test("if the whole pool dies, and its successor takes over before the edge can reach it", async () => {
    const upstream = await simulator();
    const hold = upstream.hold(at.delta(2));
    const env = { THROUGHLINE_ABANDON_AFTER: "100ms" };
    const [store, reachable] = [await redis(), []];
    reachable.push(await replicaProcess(upstream, store, env));
    const answer = await (await edgeTo(await balancer(reachable))).start(ask());
    await hold.reached;
    await reachable[0].kill();
    const successor = await replicaProcess(upstream, store, env);
    await expect.poll(() => successor.logs.find(({ msg }) => msg === "run ended")?.detail).toBe("completed");
    reachable[0] = successor;
    expect(saidIn((await answer.ended).items)).toEqual(upstream.whole());
  });
});
