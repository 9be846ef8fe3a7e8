/** Clients that know nothing of the gateway: one request, with no key, and no second try. */
import { setTimeout as sleep } from "node:timers/promises";
import { scriptOf } from "../../dist/simulator/script.js";
import { DEFAULT_SWITCHES } from "../../dist/simulator/switches.js";
import { send } from "./send.js";
import { APPROVED, MARKER, taskOf } from "./task.js";

/** The history of a client that has been asked to approve the task's first call, and does. */
function approving(prompt) {
  const [say, ask] = scriptOf(taskOf(prompt), prompt, 1, DEFAULT_SWITCHES).map(({ item }) => item);
  const approval = { type: "mcp_approval_response", approval_request_id: ask.id, approve: true };
  return [{ role: "user", content: prompt }, say, ask, approval];
}

const REQUESTS = {
  databricks: ({ prompt, plan }, token, random) => ({
    path: "/databricks/v1/responses",
    headers: {
      authorization: `Bearer ${token}`,
      "x-throughline-dialect": random.pick(["upstream", "openai"]),
    },
    body: { model: "agent", input: plan === "approves" ? approving(prompt) : prompt },
  }),
  anthropic: ({ prompt }, token) => ({
    path: "/anthropic/v1/messages",
    headers: { "x-api-key": token, "anthropic-version": "2023-06-01" },
    body: { model: "claude", max_tokens: 1000, messages: [{ role: "user", content: prompt }] },
  }),
  // A response echoes its model, which is how the simulator's are traced to their turns.
  openai: ({ prompt, name }, token) => ({
    path: "/openai/v1/responses",
    headers: { authorization: `Bearer ${token}` },
    body: { model: name, input: prompt },
  }),
};

/** With "leaves" and "fails" the work never ends by itself, so the gateway has to cancel it. */
function planFor(kind, random, mayLeave) {
  const roll = random.below(12);
  if (kind === "databricks" && roll < 3) return "approves";
  if (kind === "openai" && roll === 0) return "fails";
  return kind === "openai" && roll === 1 && mayLeave ? "leaves" : "asks";
}

/** Requests to an empty pool would fail in no time, and use up the campaign's runs. */
async function replicaThatIsUp(world, random) {
  while (!world.someReplica(random)) await sleep(50);
  return world.someReplica(random);
}

export async function playUnchanged(world, random, number, { mayLeave = false } = {}) {
  const kind = random.pick(Object.keys(REQUESTS));
  const plan = planFor(kind, random, mayLeave);
  const edge = random.below(4) > 0 && world.edges.length > 0;
  const turn = {
    once: true,
    kind,
    plan,
    edge,
    streams: random.below(3) > 0 || plan === "leaves",
    name: `${plan}-${number}`,
    prompt: `${MARKER}-${number}${plan === "approves" ? APPROVED : ""}`,
    ids: new Set(),
    sentAt: Date.now(),
  };
  const { path, headers, body } = REQUESTS[kind](turn, `${MARKER}-user${number % 7}`, random);
  const answer = await send(edge ? random.pick(world.edges) : await replicaThatIsUp(world, random), {
    method: "POST",
    path,
    headers: { ...headers, "content-type": "application/json", "x-turn": turn.name },
    body: { ...body, stream: turn.streams },
    onId: (id) => turn.ids.add(id),
    leaves: plan === "leaves",
    // A connection that was closed while idle would look like a failure of the gateway.
    fresh: true,
  });
  return { turns: [{ ...turn, connections: [answer] }], stuck: answer.timedOut && "No answer came in time" };
}
