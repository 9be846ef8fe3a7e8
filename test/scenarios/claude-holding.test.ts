/** Holding on real sockets. `test/core/claude-holding.test.ts` makes every cut on the pure core. */
import { expect, onTestFinished, test } from "vitest";
import {
  anthropicOf,
  BLOCK_STOP,
  behind,
  CALLING,
  calling,
  claude,
  claudeStage,
  closing,
  expectWholeCalls,
  framesOf,
  KIND,
  opening,
  start,
  whole,
} from "../support/claude.ts";
import { balancer, edgeTo } from "../support/edge.ts";
import { redis, replicaProcess } from "../support/fleet.ts";
import { gate, streaming } from "../support/stage.ts";

/** How many events of the simulator's turn come before each place. */
const [IN_THOUGHT, IN_TEXT, IN_SECOND_CALL] = [5, 9, 19];

test.each([
  ["a reset", { cutAfter: IN_SECOND_CALL, how: "reset" }],
  ["an early end", { cutAfter: IN_SECOND_CALL, how: "end" }],
  ["an overload", { errorAfter: IN_SECOND_CALL }],
])("%s in the second of two calls is mended", async (_, fault) => {
  const { client, direct, upstream } = await claudeStage({
    fault: (_, index) => (index ? undefined : fault),
  });
  await expectWholeCalls(await whole(client, true, CALLING), direct);
  expect(upstream.requests[1].body.messages.at(-1).content).toContain('call "weather", "time"');
});

test("behind an edge, a turn is whole after kill -9 in its thought, its text or a held call", async () => {
  const fault = ({ body }) => {
    const holdAfter = body.metadata?.user_id;
    return waiting.delete(holdAfter) ? { holdAfter: Number(holdAfter), until: gate().opened } : undefined;
  };
  const places = [IN_THOUGHT, IN_TEXT, IN_SECOND_CALL].map(String);
  const waiting = new Set(places);
  const [upstream, store] = await Promise.all([claude({ fault }), redis()]);
  const [a, b] = await Promise.all([0, 1].map(() => replicaProcess(upstream, store, KIND)));
  const replicas = [a];
  const client = anthropicOf(await edgeTo(await balancer(replicas)));
  const streams = places.map((user_id) => client.messages.stream({ ...CALLING, metadata: { user_id } }));
  const messages = Promise.all(streams.map((stream) => stream.finalMessage()));
  await Promise.all(streams.slice(1).map((stream) => stream.emitted("text")));
  await expect.poll(() => upstream.requests.filter(({ held }) => held).length).toBe(3);
  replicas[0] = b;
  await a.kill();
  for (const message of await messages) await expectWholeCalls(message, anthropicOf(upstream));
  expect(upstream.requests.filter(({ body }) => body.metadata)).toHaveLength(6);
});

test("the SDK does not time out while a slow call is held, through an edge too", async () => {
  const responses = [];
  const [begun, ...pieces] = opening(calling("t"));
  const space = { ...pieces[0], delta: { type: "input_json_delta", partial_json: " " } };
  function trickle(response) {
    responses.push(response);
    streaming(response).write(framesOf([start(), begun]));
    const timer = setInterval(() => response.writableEnded || response.write(framesOf([space])), 10);
    onTestFinished(() => clearInterval(timer));
  }
  const impatient = (server) => anthropicOf(server, { streamIdleTimeout: 600 });
  const env = { THROUGHLINE_HEARTBEAT: "30ms" };
  const { proxy } = await behind(trickle, env);
  const messages = [proxy, await edgeTo(proxy, env)].map((server) => whole(impatient(server), true, CALLING));
  await expect.poll(() => responses.length).toBe(2);
  // The calls stay held while another client, whose gateway sends no heartbeat, times out twice.
  const unfed = impatient((await behind(trickle, { THROUGHLINE_HEARTBEAT: "1h" })).proxy);
  for (const _ of [1, 2]) await expect(whole(unfed, true, CALLING)).rejects.toThrow(/idle|timed out/i);
  for (const response of responses.slice(0, 2))
    response.end(framesOf([...pieces, BLOCK_STOP, ...closing("tool_use")]));
  for (const { content } of await Promise.all(messages))
    expect(content).toMatchObject([{ id: "t", input: { city: "Oslo" } }]);
});
