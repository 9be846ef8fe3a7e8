/** Unchanged clients whose streamed turn ends in parallel calls, under each value of `x-throughline-hold`. */
import { nextTurnAfter } from "./next-turn.js";
import { PROTOCOLS } from "./protocols/protocols.js";
import { HOLDS } from "./requests.js";
import { sendOnce, unchangedTurn } from "./unchanged.js";

export async function playHolding(world, random, number, { mayLeave = false } = {}) {
  const kind = random.pick(Object.keys(PROTOCOLS));
  const { PLANS, checkNextTurn } = PROTOCOLS[kind];
  const plan = mayLeave && random.below(12) === 0 ? "leaves" : random.pick(PLANS);
  const turn = {
    ...unchangedTurn(world, random, number, kind, plan),
    streams: true,
    hold: random.pick(HOLDS),
  };
  const { conversation } = await sendOnce(world, random, number, turn);
  turn.nextTurnRefused = nextTurnAfter(turn, checkNextTurn);
  return conversation;
}
