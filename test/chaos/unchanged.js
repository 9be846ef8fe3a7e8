/** Clients that know nothing of the gateway: one request, with no key, and no second try. */
import { setTimeout as sleep } from "node:timers/promises";
import { checkNextMessagesTurn, nextTurnAfter } from "./next-turn.js";
import { HOLDS, KINDS, requestOf, serverFor } from "./requests.js";
import { GIVE_UP_AFTER, send } from "./send.js";
import { APPROVED, LEFT, MARKER } from "./task.js";

/**
 * Each is played once in twelve times, and the rest only ask. With "leaves" and "fails" a model's work never
 * ends by itself, so the gateway has to stop it. With "expires" the follow-up to a pause is refused.
 */
const PLANS = {
  databricks: ["approves", "approves", "approves", "leaves"],
  anthropic: ["acts", "acts", "acts", "expires", "leaves"],
  openai: ["fails", "passes", "leaves"],
};
const PROMPT_ENDINGS = { approves: APPROVED, leaves: LEFT };

/** It stays away until the leg that it left has ended, and a while longer. */
async function pollAfterLeaving(world, random, turn, { path, headers }) {
  await sleep(world.promptly + 1500);
  turn.backAt = Date.now();
  const poll = {
    method: "GET",
    path: `${path}/${[...turn.ids][0]}`,
    headers: { authorization: headers.authorization },
  };
  for (const deadline = Date.now() + GIVE_UP_AFTER; Date.now() < deadline; await sleep(100)) {
    const { whole, status, text } = await send(world.someReplica(random), poll);
    if (!whole || status === 503) continue;
    turn.response = JSON.parse(text);
    if (!/^(queued|in_progress)$/.test(turn.response.status)) return;
  }
}

export const unchangedTurn = (world, random, number, kind, plan) => ({
  once: true,
  kind,
  plan,
  edge: random.below(4) > 0 && world.edges.length > 0,
  streams: random.below(3) > 0 || plan === "leaves",
  name: `${plan}-${number}`,
  prompt: `${MARKER}-${number}${PROMPT_ENDINGS[plan] ?? ""}`,
  ids: new Set(),
  sentAt: Date.now(),
});

/** Sends the turn's one request, and records its answer in the turn. */
export async function sendOnce(world, random, number, turn) {
  const request = requestOf(turn, number, random);
  const server = await serverFor(turn, world, random);
  const answer = await send(server, {
    ...request,
    onId: (id) => turn.ids.add(id),
    leaves: turn.plan === "leaves",
  });
  Object.assign(turn, { sent: request.body, sentTo: server.name, connections: [answer] });
  return { request, conversation: { turns: [turn], stuck: answer.timedOut && "No answer came in time" } };
}

export async function playUnchanged(world, random, number, { mayLeave = false, brief = false } = {}) {
  const kind = random.pick(KINDS);
  const drawn = PLANS[kind][random.below(12)] ?? "asks";
  const plan = drawn === "leaves" && (!mayLeave || (brief && kind === "openai")) ? "asks" : drawn;
  const turn = unchangedTurn(world, random, number, kind, plan);
  if (kind === "anthropic") turn.hold = random.pick(HOLDS);
  const { request, conversation } = await sendOnce(world, random, number, turn);
  if (kind === "anthropic") turn.nextTurnRefused = nextTurnAfter(turn, checkNextMessagesTurn);
  if (kind === "databricks" && turn.connections[0].leftAt)
    await pollAfterLeaving(world, random, turn, request);
  return conversation;
}
