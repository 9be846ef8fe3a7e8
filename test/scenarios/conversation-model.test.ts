/**
 * Plays seeded scripts of turns, races, retries, cancels, upstream progress and deaths against
 * several conversations at once. The model is the list of turns that were accepted, in order.
 */
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { GatewayError } from "../../src/core/errors.ts";
import { memoryStore } from "../../src/store/memory/store.ts";
import { redisStore } from "../../src/store/redis/store.ts";
import { createLogger } from "../../src/telemetry/log.ts";
import { ask, clientOf, rises, saidIn, sequenceOf, textOf } from "../support/client.ts";
import { ended, portOf, redis, relay } from "../support/fleet.ts";
import { gate, gateway, SECRET, simulator } from "../support/stage.ts";

const policy = fc.constantFrom("steer", "queue", "queue");
const action = fc.oneof(
  { weight: 8, arbitrary: fc.record({ kind: fc.constant("turn"), policy, byId: fc.boolean() }) },
  { weight: 2, arbitrary: fc.record({ kind: fc.constant("race"), policy }) },
  { weight: 3, arbitrary: fc.record({ kind: fc.constantFrom("retry", "cancel"), back: fc.nat(2) }) },
  {
    weight: 12,
    arbitrary: fc.record({ kind: fc.constant("advance"), events: fc.integer({ min: 1, max: 40 }) }),
  },
  { weight: 1, arbitrary: fc.record({ kind: fc.constant("death") }) },
);
const scripts = fc.array(fc.array(action, { minLength: 16, maxLength: 16 }), {
  minLength: 10,
  maxLength: 10,
});

const STORES = {
  "in-process": async () => memoryStore(2 ** 30),
  Redis: async () =>
    redisStore({ redisUrls: [new URL((await redis()).url)], redisPrefix: "t" }, createLogger("silent")),
};

/** A replica that can die between any two calls to the store, with no chance to tidy up. */
async function mortalReplica(upstream, store) {
  let dead = false;
  const away = () => Promise.reject(new GatewayError({ code: "store_unavailable", message: "dead" }));
  const mortal = (part) =>
    new Proxy(part, {
      get:
        (_, name) =>
        (...args) =>
          dead && !/watch|listen/.test(name) ? away() : part[name](...args),
    });
  const view = {
    runs: mortal(store.runs),
    roster: mortal(store.roster),
    catalog: mortal(store.catalog),
    joins: mortal(store.joins),
    shared: true,
    close() {},
  };
  const env = {
    THROUGHLINE_SECRET: SECRET,
    THROUGHLINE_LEASE: "2s",
    THROUGHLINE_MAX_PENDING: "99",
    THROUGHLINE_MAX_INTERRUPTIONS: "99",
  };
  const started = await gateway(upstream, env, { store: view });
  const network = await relay(() => [portOf(started)]);
  const die = () => {
    dead = true;
    network.cut();
    const replica = started.runtimes[1];
    void replica.close();
    return store.roster.resign(replica.id);
  };
  return { client: clientOf(network.url), die };
}

class Conversation {
  accepted = [];
  budget = 0;
  moved = gate();
  count = 0;

  constructor(name, anyReplica) {
    this.name = name;
    this.anyReplica = anyReplica;
  }

  /** Sends a request again, as a client would, until some replica gives a real answer. */
  async insist(send) {
    for (;;) {
      const answer = await send(this.anyReplica()).catch(() => undefined);
      if (answer?.whole && answer.status !== 503) return answer;
    }
  }

  async submit(policy, link) {
    const prompt = `${this.name} ${this.count++}`;
    const body = ask(prompt, { background: true, stream: false, ...link });
    const send = (client) =>
      client.post(body, { "x-throughline-steering": policy, "idempotency-key": prompt });
    const { status, id } = await this.insist(send);
    return { prompt, send, status, id };
  }

  allow(events) {
    this.budget += events;
    this.moved.open();
    this.moved = gate();
  }

  async beforeEvent() {
    while (this.budget <= 0) await this.moved.opened;
    this.budget--;
  }

  async play({ kind, policy, byId, back, events }) {
    const head = this.accepted.at(-1);
    const chosen = this.accepted.at(-1 - back);
    if (kind === "advance") this.allow(events);
    if (kind === "turn") {
      const turn = await this.submit(
        policy,
        byId && head ? { previous_response_id: head.id } : { conversation: this.name },
      );
      expect(turn.status).toBe(200);
      this.accepted.push(turn);
    }
    if (kind === "race" && head) {
      const racers = await Promise.all(
        [1, 2, 3].map(() => this.submit(policy, { previous_response_id: head.id })),
      );
      expect(racers.map(({ status }) => status).sort()).toEqual([200, 409, 409]);
      this.accepted.push(racers.find(({ status }) => status === 200));
    }
    if (kind === "retry" && chosen) expect((await this.insist(chosen.send)).id).toBe(chosen.id);
    if (kind === "cancel" && chosen) {
      chosen.cancelled = (await this.insist((client) => client.cancel(chosen.id))).status === 200;
      const earlier = this.accepted.slice(0, this.accepted.indexOf(chosen));
      const statuses = await Promise.all(
        earlier.map(async ({ id }) => (await this.insist((client) => client.retrieve(id))).json.status),
      );
      chosen.surelyQueued ||=
        chosen.cancelled && statuses.some((status) => /queued|in_progress/.test(status));
    }
  }
}

test.each(
  Object.keys(STORES).flatMap((kind) => [
    [kind, 1],
    [kind, 2],
  ]),
)("on the %s store, seed %i keeps every rule of a conversation", async (kind, seed) => {
  const conversations = new Map();
  const of = (prompt) => conversations.get(prompt.split(" ")[0]);
  const store = await STORES[kind]();
  onTestFinished(() => store.close());
  const overlaps = [];
  const upstream = await simulator({
    steps: 3,
    stepsPerLeg: 1,
    beforeEvent: (_, { prompt }) => of(prompt).beforeEvent(),
    async onInvocation({ prompt }) {
      const { accepted } = of(prompt);
      const position = accepted.findIndex((turn) => turn.prompt === prompt);
      // A turn can start before its acceptance has been reported. It then comes after all that are known.
      const earlier = accepted.slice(0, position < 0 ? undefined : position);
      for (const { id } of earlier) if (!(await store.runs.inspect(id)).ended) overlaps.push(prompt);
    },
  });
  // The first replica never dies, so that one is always steady enough to take over.
  const replicas = await Promise.all([0, 1, 2].map(() => mortalReplica(upstream, store)));
  let [turns, deaths] = [0, 0];
  const anyReplica = () => replicas[turns++ % replicas.length].client;

  await Promise.all(
    fc.sample(scripts, { seed, numRuns: 1 })[0].map(async (script, index) => {
      const conversation = new Conversation(`c${index}`, anyReplica);
      conversations.set(conversation.name, conversation);
      for (const step of script) {
        if (step.kind !== "death") await conversation.play(step);
        else await replicas.splice(1 + (deaths++ % 2), 1, await mortalReplica(upstream, store))[0].die();
      }
    }),
  );

  const { client } = replicas[0];
  const outcomes = new Set();
  for (const conversation of conversations.values()) {
    conversation.allow(Infinity);
    await conversation.play({ kind: "turn", policy: "queue" });
    const { accepted } = conversation;
    const last = accepted.at(-1);
    await ended(client, last.id);
    const { history } = upstream.requests.find(({ prompt }) => prompt === last.prompt);
    const inputs = history.filter((item) => item.role === "user").map(textOf);

    const [expectedInputs, expectedOutput, worked] = [[], [], []];
    for (const turn of accepted) {
      const { status, output, throughline } = (await client.retrieve(turn.id)).json;
      const { events } = await client.resume(turn.id);
      const endings = events.filter(({ type }) => /^response\.(completed|incomplete|failed)$/.test(type));
      expect([endings.map(({ response }) => response.status), rises(sequenceOf(events))]).toEqual([
        [status],
        true,
      ]);
      expect(status).toMatch(turn.cancelled ? /cancelled/ : /completed|incomplete/);
      if (status === "completed") expect(saidIn(output)).toEqual(upstream.whole(turn.prompt));
      outcomes.add(status);
      if (output.length > 0) worked.push(turn.prompt);
      // A turn that was cancelled just as it reached the front may have been either side of it.
      const unsure = turn.cancelled && throughline.legs.length === 0;
      if (!turn.surelyQueued && (!unsure || inputs.includes(turn.prompt))) expectedInputs.push(turn.prompt);
      if (turn !== last) expectedOutput.push(...saidIn(output));
    }
    expect([inputs, saidIn(history)]).toEqual([expectedInputs, expectedOutput]);
    const order = upstream.requests
      .filter(({ prompt }) => of(prompt) === conversation)
      .map(({ prompt }) => prompt);
    // The request of a turn that was stopped as it left can still reach the upstream after the next one's.
    expect([...new Set(order)].filter((prompt) => worked.includes(prompt))).toEqual(worked);
  }
  expect([overlaps, outcomes.size, deaths > 0]).toEqual([[], 3, true]);
});
