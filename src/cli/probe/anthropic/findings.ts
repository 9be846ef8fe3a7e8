/** Tries each thing that the gateway assumes of the Messages API, with the blocks of a task that has run. */
import { asString, type JsonObject } from "../../../json/value.ts";
import { GO_ON } from "../../../kinds/anthropic/follow-up.ts";
import { confirmed, contradicted, type Finding, type Judged, notSeen } from "../verdicts.ts";
import type { Recording } from "./record.ts";
import { assistant, blocksOf, type Task, user } from "./task.ts";

const NO_MENDING = "THROUGHLINE_ON_INTERRUPT=fail";
const NO_PAUSE = notSeen("It needs a pause, which takes about ten rounds of server tools.");
const NEXT_TURN = user("Reply with the word OK. Do not call any tool.");

/** A history is refused before anything is streamed, so the first event settles it. */
const atOnce = () => true;

const QUESTIONS: Record<string, (task: Task) => Judged | Promise<Judged>> = {
  "A long turn of server tools stops with `pause_turn`"({ legs }) {
    const pauses = legs.filter(({ stop }) => stop === "pause_turn").length;
    return pauses > 0
      ? confirmed(`Pauses: ${pauses}.`)
      : notSeen("This task did not pause. Try a longer --prompt.");
  },

  "A follow-up with every block so far is accepted"({ legs }) {
    const followUps = legs.slice(1);
    const telling = followUps.find(({ status }) => status === 400) ?? followUps[0];
    return telling ? judge(telling) : NO_PAUSE;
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

  async "Thinking that followed a hidden message is accepted without it"({ legs, send }) {
    const blocks = throughFirstText(blocksOf(legs));
    const words = [...(asString(blocks?.at(-1)?.text) ?? "").trim()];
    if (!blocks) return notSeen("It needs a task with text to cut.");
    const half = words.slice(0, Math.ceil(words.length / 2)).join("");
    const kept = [...blocks.slice(0, -1), { type: "text", text: half }];
    const reply = await send(
      [assistant(kept), JSON.parse(GO_ON) as JsonObject],
      (soFar) => throughFirstText(soFar) !== undefined,
    );
    if (reply.status === 400) {
      return contradicted(`Even the request to go on was refused: ${reply.failure}`, NO_MENDING);
    }
    if (reply.failure) return judge(reply);
    const rest = throughFirstText(reply.blocks);
    if (!rest?.some(({ type }) => type === "thinking" || type === "redacted_thinking")) {
      return notSeen("Asked to go on, the model did not think and then write.");
    }
    return judge(await send([assistant([...kept, ...rest]), NEXT_TURN], atOnce), NO_MENDING);
  },

  async "The next turn is accepted after one message that holds several legs"({ legs, send }) {
    if (legs.length < 2) return NO_PAUSE;
    if (legs.at(-1)?.stop !== "end_turn") return notSeen("It needs a task that runs to its end.");
    return judge(await send([assistant(blocksOf(legs)), NEXT_TURN], atOnce));
  },
};

export async function findingsOf(task: Task): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const [assumption, tryIt] of Object.entries(QUESTIONS)) {
    findings.push({ assumption, ...(await tryIt(task)) });
  }
  return findings;
}

/** Only a 400 is about the history. A rate limit or an outage says nothing either way. */
function judge({ status, failure }: Recording, setting?: string): Judged {
  if (status === 400) return contradicted(`The API said: ${failure}`, setting);
  return failure ? notSeen(`The request failed: ${failure}`) : confirmed();
}

const isResult = (block: JsonObject) => "tool_use_id" in block;

function allAnswered(blocks: JsonObject[]): boolean {
  const answered = new Set(blocks.map((block) => block.tool_use_id));
  return blocks.every(({ type, id }) => type !== "server_tool_use" || answered.has(id));
}

/** The shortest beginning that ends in text and that a user message may follow. */
function throughFirstText(blocks: JsonObject[]): JsonObject[] | undefined {
  const at = blocks.findIndex(
    ({ text }, index) => asString(text)?.trim() && allAnswered(blocks.slice(0, index)),
  );
  return at < 0 ? undefined : blocks.slice(0, at + 1);
}
