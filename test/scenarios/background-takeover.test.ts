import { describe, expect, test } from "vitest";
import { ANSWER } from "../../src/simulator/responses/simulator.ts";
import { ASKING, background, deltasIn, holding, KIND, openaiAt } from "../support/background.ts";
import { collect, rises, sequenceOf } from "../support/client.ts";
import { portOf, redis, relay, replicaProcess } from "../support/fleet.ts";

const FIRST_TEXT = 18;

async function pool(options, env = {}) {
  const hold = holding(FIRST_TEXT + 1);
  const [upstream, store] = await Promise.all([background({ ...hold, ...options }), redis()]);
  const [a, b] = await Promise.all([0, 1].map(() => replicaProcess(upstream, store, { ...KIND, ...env })));
  return { upstream, a, b, hold };
}

/** Reads as far as the work has come, and kills the replica. */
async function readAndKill(replica) {
  const { data, response } = await openaiAt(replica)
    .responses.create({ ...ASKING, stream: true })
    .withResponse();
  const events = [];
  const reading = data[Symbol.asyncIterator]();
  while (events.at(-1)?.sequence_number !== FIRST_TEXT) events.push((await reading.next()).value);
  await replica.kill();
  await expect(reading.next()).rejects.toThrow();
  return { events, id: response.headers.get("x-throughline-response-id") };
}

describe.each([
  ["streams again", {}],
  ["refuses to stream again", { streamsAgainFor: 0 }],
])("after kill -9, with an upstream that %s,", (_, options) => {
  test("a resume by cursor gets the rest, with no text doubled or lost", async () => {
    const { upstream, a, b, hold } = await pool(options);
    const { events, id } = await readAndKill(a);
    hold.release();
    events.push(
      ...(await collect(openaiAt(b).responses.retrieve(id, { stream: true, starting_after: FIRST_TEXT }))),
    );
    expect([deltasIn(events), events.at(-1).type]).toEqual([ANSWER, "response.completed"]);
    expect([rises(sequenceOf(events)), upstream.responses.length]).toEqual([true, 1]);
  });

  test("a stock client's retry gets the whole answer", async () => {
    const { upstream, a, b, hold } = await pool(options);
    const balancer = await relay(() => [a, b].map(portOf));
    const answer = openaiAt(balancer, { maxRetries: 2 }).responses.create(ASKING);
    const settled = answer.then(({ output_text }) => output_text);
    await hold.reached;
    const idOf = () => a.logs.find(({ run }) => run)?.run;
    await expect
      .poll(async () => (await openaiAt(b).responses.retrieve(idOf())).id)
      .toBe(upstream.responses[0].id);
    await a.kill();
    hold.release();
    expect([await settled, upstream.responses.length]).toEqual([ANSWER, 1]);
  });
});

test("a run that nobody comes back for is cancelled upstream by the replica that took it over", async () => {
  const { upstream, a } = await pool({}, { THROUGHLINE_ABANDON_AFTER: "200ms" });
  await readAndKill(a);
  await expect.poll(() => upstream.responses.map(({ status }) => status)).toEqual(["cancelled"]);
});
