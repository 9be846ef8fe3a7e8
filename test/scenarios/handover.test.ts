/** What a replica does between SIGTERM and its deadline with runs whose readers it holds. */
import { expect, test } from "vitest";
import { ANSWER } from "../../src/simulator/responses/simulator.ts";
import { background, deltasIn, eventsOf, holding, KIND, openaiAt } from "../support/background.ts";
import { ask, saidIn } from "../support/client.ts";
import { fleet, logged, onRedis, PATIENT, redis } from "../support/fleet.ts";
import { at, gateway, simulator } from "../support/stage.ts";

const LONG_DRAIN = { THROUGHLINE_DRAIN: "80s" };
const messagesOf = ({ logs }) => logs.map(({ msg }) => msg);
const once = (steps) => [...new Set(steps)];

test.each([true, false])(
  "a run moves at its checkpoint and its reader stays, streaming: %s",
  async (stream) => {
    const { upstream, a, b } = await fleet({ env: LONG_DRAIN });
    const hold = upstream.hold(at.delta(1));
    const answer = a.post(ask("Q3?", { stream }));
    await hold.reached;
    const stopped = a.stop();
    hold.release();
    const { items, text } = await answer;
    expect(saidIn(stream ? items : JSON.parse(text).output)).toEqual(upstream.whole());
    expect(upstream.stepsRun()).toEqual(once(upstream.stepsRun()));
    expect(messagesOf(b)).toEqual(expect.arrayContaining(["handover", "run ended"]));
    await stopped;
  },
);

test("a request that arrives during the drain starts no leg there", async () => {
  const { upstream, a, b } = await fleet({ env: LONG_DRAIN });
  const hold = upstream.hold(at.delta(1));
  const first = a.post(ask("first"));
  await hold.reached;
  a.stop();
  const { items, id } = await a.post();
  expect(saidIn(items)).toEqual(upstream.whole());
  const checkpointsAt = ({ logs }) =>
    logs.filter(({ run, msg }) => run === id && msg === "checkpoint").length;
  expect([checkpointsAt(a), checkpointsAt(b) > 0]).toEqual([0, true]);
  hold.release();
  await first;
});

test("a response of OpenAI's moves at once", async () => {
  const hold = holding(19);
  const [upstream, store] = await Promise.all([background(hold), redis()]);
  const [a, b] = await Promise.all(
    [0, 1].map(() => gateway(upstream, onRedis(store, { ...PATIENT, ...KIND, ...LONG_DRAIN }))),
  );
  const events = eventsOf(openaiAt(a));
  await hold.reached;
  a.stop();
  await logged(b, "handover");
  hold.release();
  expect([deltasIn(await events), upstream.responses.length]).toEqual([ANSWER, 1]);
});

test.each([
  ["there is no other", async () => {}],
  [
    "the other serves another upstream",
    async ({ store }) => gateway(await simulator(), onRedis(store, PATIENT)),
  ],
  [
    "the other is draining too",
    async ({ upstream, add }) => {
      const other = await add({ THROUGHLINE_DRAIN: "10s" });
      const hold = upstream.hold((_, { prompt }) => prompt === "busy");
      const busy = other.post(ask("busy"));
      await hold.reached;
      other.stop();
      return { finish: () => [hold.release(), busy][1] };
    },
  ],
])("a replica serves its reader to the end if %s", async (_, arrange) => {
  const world = await fleet({ size: 1, env: LONG_DRAIN });
  const { upstream, a } = world;
  const other = await arrange(world);
  const hold = upstream.hold((event, { prompt }) => prompt === "Q3?" && at.delta(1)(event));
  const answer = await a.start();
  await hold.reached;
  a.stop();
  hold.release();
  expect([saidIn((await answer.ended).items), upstream.stepsRun()]).toEqual([
    upstream.whole(),
    once(upstream.stepsRun()),
  ]);
  expect(messagesOf(a)).toContain("run ended");
  await other?.finish?.();
});

test("eleven deploys during one run use up none of its bounds", async () => {
  const { upstream, a, add } = await fleet({ size: 1 });
  let hold = upstream.hold(at.delta(1));
  const { id } = (await a.post(ask("Q3?", { background: true, stream: false }))).json;
  let replica = a;
  for (let deploys = 1; deploys <= 11; deploys++) {
    await hold.reached;
    if (deploys < 11) hold = upstream.hold(at.delta(1));
    await replica.stop();
    replica = await add();
  }
  expect(saidIn((await replica.resume(id)).items)).toEqual(upstream.whole());
});
