/** Tries each thing that the gateway assumes of the Messages API, with the blocks of a task that has run. */
import type { JsonObject } from "../../../core/json/value.ts";
import { confirmed, contradicted, notSeen, type Questions, type Verdict } from "../verdicts.ts";
import type { LostCall } from "./lost-call.ts";
import type { Recording } from "./record.ts";
import type { Seam } from "./seam.ts";
import { allAnswered, assistant, blocksOf, type Task, user } from "./task.ts";

const NO_MENDING = "THROUGHLINE_ON_INTERRUPT=fail";
const DISCARDED = "The gateway discards such a reply, so its client would get the break.";
const NO_PAUSE = notSeen("It needs a pause, which takes about ten rounds of server tools.");
const NEXT_TURN = user("Reply with the word OK. Do not call any tool.");

/** The API refuses a history before it streams anything, so the first event shows that it was accepted. */
const atOnce = () => true;

export const QUESTIONS: Questions<Task & { seam?: Seam }> = {
  "A long turn of server tools stops with `pause_turn`"({ legs }) {
    const pauses = legs.filter(({ stop }) => stop === "pause_turn").length;
    return pauses > 0
      ? confirmed(`Pauses: ${pauses}.`)
      : notSeen("This task did not pause. Try a longer --prompt.");
  },

  "A follow-up with every block so far is accepted"({ legs }) {
    const followUps = legs.slice(1);
    const conclusive = followUps.find(({ status }) => status === 400) ?? followUps[0];
    return conclusive ? judge(conclusive) : NO_PAUSE;
  },

  async "A turn can go on from a result at which the API did not pause"({ legs, send }) {
    const blocks = blocksOf(legs);
    const ends = legs.map((leg) => leg.blocks.at(-1));
    const at = blocks.findIndex(
      (block, index) => isResult(block) && !ends.includes(block) && allAnswered(blocks.slice(0, index + 1)),
    );
    if (at < 0) return notSeen("It needs a server tool's result in the middle of a leg.");
    return judge(await send([assistant(blocks.slice(0, at + 1))], atOnce), NO_MENDING);
  },

  "Asked to go on with a cut text, the model first repeats its last words"({ seam }) {
    if (!seam) return notSeen("It needs a task with text to cut.");
    if (seam.reply.failure) return judge(seam.reply, NO_MENDING);
    return seam.mended ? confirmed() : contradicted(DISCARDED);
  },

  async "The next turn is accepted after a mended text, without the hidden message and the thinking after it"({
    send,
    seam,
  }) {
    if (!seam?.mended) return notSeen("It needs a text that was mended.");
    return judge(await send([assistant(seam.mended), NEXT_TURN], atOnce), NO_MENDING);
  },

  async "The next turn is accepted after one message that holds several legs"({ legs, send }) {
    if (legs.length < 2) return NO_PAUSE;
    if (legs.at(-1)?.stop !== "end_turn") return notSeen("It needs a task that runs to its end.");
    return judge(await send([assistant(blocksOf(legs)), NEXT_TURN], atOnce));
  },
};

export const CALL_QUESTIONS: Questions<LostCall> = {
  "Told that its call of a tool was lost, the model makes the call again"({ reply, nextTurn }) {
    if (!reply) return notSeen("It needs a reply with a text and then a call.");
    if (reply.failure) return judge(reply, NO_MENDING);
    return nextTurn ? confirmed() : contradicted(DISCARDED, "THROUGHLINE_HOLD=all");
  },

  "The next turn is accepted with the results of a call that was made again"({ nextTurn }) {
    return nextTurn ? judge(nextTurn, NO_MENDING) : notSeen("It needs a call that was made again.");
  },
};

/** Only a 400 is about the history. A rate limit or an outage says nothing either way. */
function judge({ status, failure }: Recording, setting?: string): Verdict {
  if (status === 400) return contradicted(`The API said: ${failure}`, setting);
  return failure ? notSeen(`The request failed: ${failure}`) : confirmed();
}

const isResult = (block: JsonObject) => "tool_use_id" in block;
