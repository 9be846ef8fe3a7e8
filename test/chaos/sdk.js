/** A client that retries, and follows a 303, as the vendors' SDKs do. */
import { setTimeout as sleep } from "node:timers/promises";
import { serverFor } from "./requests.js";
import { send } from "./send.js";
import { SLOW_FOR } from "./task.js";

const RETRIES = 2;
/** The gateway sends only this SDK on with a 303. */
const OPENAI_SDK = { "user-agent": "OpenAI/JS 6.49.0" };

const isWorthRetrying = ({ whole, status, leftAt, events }) =>
  !leftAt &&
  (!whole || status === 303 || status === 429 || status >= 500 || /"type":"error"/.test(events.at(-1)?.data));

/** One logical request, over all of its tries and hops. */
export async function callLikeSdk({ world, random, like, request, turns }, habit, triedBefore = 0) {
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

export function conversationOf({ turns }) {
  const timedOut = turns.some(({ connections }) => connections.some(({ timedOut }) => timedOut));
  return { turns, stuck: timedOut && "No answer came in time" };
}
