/** Identical requests are often meant as separate samples, so one answer goes to one request. */
import { expect, test } from "vitest";
import { ASKING, background, holding, KIND as OPENAI, openaiAt } from "../support/background.ts";
import {
  anthropicOf,
  asking,
  behind,
  closing,
  framesOf,
  KIND,
  leg,
  MAY_PAUSE,
  opening,
  resetAfter,
  saying,
  start,
  text,
  textIn,
  thinking,
  whole,
} from "../support/claude.ts";
import { ask, INVOCATIONS } from "../support/client.ts";
import { edgeTo } from "../support/edge.ts";
import { fleet, logged, redis, redisBehind, replicaProcess } from "../support/fleet.ts";
import { at, gate, scripted, stage, streaming } from "../support/stage.ts";

const RETRY = { "x-stainless-retry-count": "1" };
const SDK = { "user-agent": "OpenAI/JS 6.49.0" };

test("after Stop, a Regenerate that is a retry of its own first try does not get the stopped answer", async () => {
  const { upstream, proxy } = await stage();
  const hold = upstream.hold(at.delta(1));
  const stopped = await proxy.start();
  await hold.reached;
  stopped.leave();
  await expect.poll(() => proxy.runtimes[0].readers.size).toBe(0);
  expect((await proxy.post(ask(), RETRY)).id).not.toBe(stopped.id);
});

test.each([false, true])(
  "a sampler that stops reading early gets a new answer each time (edge: %s)",
  async (viaEdge) => {
    let count = 0;
    const { proxy } = await behind((response) =>
      streaming(response).write(framesOf([start(), ...text(`${count++}`)])),
    );
    const client = anthropicOf(viaEdge ? await edgeTo(proxy) : proxy, { defaultHeaders: RETRY });
    const answers = new Set();
    for (let sample = 0; sample < 10; sample++) {
      for await (const { delta } of await client.messages.create({ ...asking(), stream: true }))
        if (delta && answers.add(delta.text)) break;
    }
    expect(answers.size).toBe(10);
  },
);

test("the retry of a model's run that failed is a new attempt", async () => {
  const { proxy } = await behind(
    resetAfter(start(), ...opening(thinking("Hm"))),
    leg("end_turn", [saying("Hi")]),
  );
  await expect(whole(anthropicOf(proxy), true)).rejects.toThrow();
  expect(textIn(await whole(anthropicOf(proxy, { defaultHeaders: RETRY }), true))).toBe("Hi");
});

async function betweenHops() {
  const { upstream, a } = await fleet({ size: 1, env: { THROUGHLINE_COMMIT_AFTER: "500ms" } });
  const hold = upstream.hold(at.delta(1), 2);
  const post = (more) => a.post(ask("Q3?", { stream: false }), { ...SDK, ...more });
  const hop = ({ headers }) => a.call("GET", INVOCATIONS + headers.location, undefined, SDK);
  const first = await post();
  expect(first.status).toBe(303);
  return { first, post, hop, hold };
}

test("another request's retry does not take a run that is between two 303s", async () => {
  const { first, post, hop } = await betweenHops();
  let retried;
  const retry = post(RETRY).then((answer) => {
    retried = answer;
  });
  for (let last = first; !retried; last = await hop(last))
    expect(last).toMatchObject({ status: 303, id: first.id });
  await retry;
  expect(retried.id).not.toBe(first.id);
});

test("if no hop comes, the retry joins, and a hop that comes late cannot have the answer too", async () => {
  const { first, post, hop, hold } = await betweenHops();
  hold.release();
  const retried = await post(RETRY);
  expect([retried.id, retried.json.status]).toEqual([first.id, "completed"]);
  await expect(hop(first)).rejects.toThrow("socket hang up");
});

/** Two replicas, of which the first is frozen once `isUnderWay`, and woken once `second` has its answer. */
async function frozenUnder(upstream, env, request, isUnderWay, goOn = () => {}) {
  const store = await redis();
  const [a, b] = await Promise.all([0, 1].map(() => replicaProcess(upstream, store, env)));
  const first = request(a).catch(() => "broken");
  await isUnderWay(store);
  a.child.kill("SIGSTOP");
  await logged(b, "takeover");
  const second = request(b);
  goOn();
  const answers = [await second];
  a.child.kill("SIGCONT");
  return [await first, ...answers];
}

test.each([true, false])(
  "once a request has joined a frozen replica's run, the earlier one cannot finish with it, with stream: %s",
  async (streams) => {
    const hold = holding(19);
    const upstream = await background(hold);
    const reading = gate();
    const request = async (server) => {
      const { responses } = openaiAt(server);
      const answer = streams
        ? responses.stream(ASKING).on("response.output_text.delta", reading.open).finalResponse()
        : responses.create(ASKING);
      return (await answer).id;
    };
    const isNamed = (store) =>
      expect.poll(async () => (await store.client.keys("*:join:*")).length).toBeGreaterThan(1);
    const answers = await frozenUnder(
      upstream,
      OPENAI,
      request,
      (store) => (streams ? reading.opened : isNamed(store)),
      hold.release,
    );
    const [{ id }] = upstream.responses;
    // The second request has not joined if the run had ended before it came, and was then delivered to nobody else.
    expect(answers.filter((answer) => answer === id)).toHaveLength(1);
    expect(answers[1]).not.toBe("broken");
  },
);

test("a frozen replica's run that cannot be mended is not joined", async () => {
  const thought = gate();
  let first;
  const upstream = await scripted(
    (response) => {
      first = streaming(response);
      first.write(framesOf([start(), ...opening(thinking("Hm"))]));
    },
    leg("end_turn", [saying("Second")]),
  );
  const request = async (server) =>
    textIn(await anthropicOf(server).messages.stream(MAY_PAUSE).on("thinking", thought.open).finalMessage());
  const finishFirst = () => first.end(framesOf(closing("end_turn")));
  expect((await frozenUnder(upstream, KIND, request, () => thought.opened, finishFirst))[1]).toBe("Second");
});

test("an answer that a replica sent just before it died is not given to the next request too", async () => {
  const upstream = await scripted(leg("end_turn", [saying("First")]), leg("end_turn", [saying("Second")]));
  const store = await redis();
  const losesReceipt = await redisBehind(store, (chunk) => !chunk.includes('"state":"delivered"'));
  const [a, b] = await Promise.all([losesReceipt, store].map((way) => replicaProcess(upstream, way, KIND)));
  expect(textIn(await whole(anthropicOf(a), true, MAY_PAUSE))).toBe("First");
  await a.kill("SIGKILL");
  expect(textIn(await whole(anthropicOf(b), true, MAY_PAUSE))).toBe("Second");
});
