/** Clients that send identical requests with no key, each meant as a sample of its own, and retry as the SDKs do. */
import { setTimeout as sleep } from "node:timers/promises";
import { KINDS, requestOf, serverFor } from "./requests.js";
import { send } from "./send.js";
import { MARKER, SLOW, SLOW_FOR } from "./task.js";

const RETRIES = 2;
/** The gateway sends only this SDK on with a 303. */
const OPENAI_SDK = { "user-agent": "OpenAI/JS 6.49.0" };

const HABITS = {
  streaming: ["waits", "waits", "stops"],
  whole: ["waits", "waits", "times out", "follows no 303"],
};

const isWorthRetrying = ({ whole, status, leftAt, events }) =>
  !leftAt &&
  (!whole || status === 303 || status === 429 || status >= 500 || /"type":"error"/.test(events.at(-1)?.data));

/** One logical request, over all of its tries and hops. */
async function sample({ world, random, like, request, turns }, habit, triedBefore = 0) {
  const edge = random.below(4) === 0 && world.edges.length > 0;
  const turn = { ...like, habit, edge, sentAt: Date.now(), ids: new Set(), connections: [] };
  const place = turns.push(turn);

  async function connect(changes, tries) {
    // Proxies set this header anew each time, so it tells connections apart and leaves them identical.
    const id = `${turn.name}/${place}/${turn.connections.length}`;
    const sdk = turn.kind !== "anthropic" && OPENAI_SDK;
    const headers = {
      ...request.headers,
      ...sdk,
      "x-request-id": id,
      "x-stainless-retry-count": String(tries),
    };
    const [server, sentAt] = [await serverFor(turn, world, random), Date.now()];
    const answer = await send(server, { ...request, headers, onId: (run) => turn.ids.add(run), ...changes });
    turn.connections.push(Object.assign(answer, { id, sentAt }));
    return answer;
  }

  for (let tries = triedBefore; tries <= RETRIES; tries++) {
    const patience = habit === "times out" && tries === 0 ? 100 + random.below(SLOW_FOR) : undefined;
    let answer = await connect({ leaves: habit === "stops", patience }, tries);
    while (answer.status === 303 && habit !== "follows no 303") {
      await sleep(random.below(200));
      answer = await connect({ method: "GET", path: request.path + answer.location, body: undefined }, tries);
    }
    if (!isWorthRetrying(answer)) return;
    await sleep(100 + random.below(400));
  }
}

export async function playSamples(world, random, number) {
  const like = {
    kind: random.pick(KINDS),
    plan: "samples",
    streams: random.below(2) === 0,
    name: `samples-${number}`,
    prompt: `${MARKER}-${number}${SLOW}`,
  };
  const group = { world, random, like, request: requestOf(like, number, random), turns: [] };

  async function sampler() {
    await sleep(random.below(2) * random.below(2 * SLOW_FOR));
    const habit = random.pick(HABITS[like.streams ? "streaming" : "whole"]);
    await sample(group, habit);
    if (habit !== "stops") return;
    // Regenerate. If its first try is refused, it arrives marked as a retry.
    await sleep(random.below(300));
    await sample(group, "waits", random.below(2));
  }

  await Promise.all([sampler(), sampler(), sampler()]);
  const timedOut = group.turns.some(({ connections }) => connections.some(({ timedOut }) => timedOut));
  return { turns: group.turns, stuck: timedOut && "No answer came in time" };
}
