/** Has the model call a tool, drops the call as a break would, and asks for the call again as the gateway would. */
import { asString, type JsonObject } from "../../../core/json/value.ts";
import { Seam } from "../../../protocols/mending/seam.ts";
import type { Recording } from "./record.ts";
import { assistant, type Task, user } from "./task.ts";

const TOOL = {
  name: "weather",
  description: "Gives the weather in one city.",
  input_schema: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};
const PROMPT = "Say in one sentence what you are about to do. Then get the weather in Zürich and in Oslo.";

export interface LostCall {
  /** The reply to the hidden message. If the model's first reply failed or had no call after a text, unset. */
  reply?: Recording;
  /** The reply to the client's next turn. Unset if the gateway would have discarded `reply`. */
  nextTurn?: Recording;
}

export async function tryLostCall({ legs, ask }: Task): Promise<LostCall> {
  if (legs[0]?.failure) return {};
  const send = (after: JsonObject[], enough?: (blocks: JsonObject[]) => boolean) =>
    ask({ tools: [TOOL], messages: [user(PROMPT), ...after] }, enough);

  const { blocks } = await send([], (soFar) => soFar.some(isCall));
  const shown = blocks.slice(0, -1);
  const said = asString(shown.at(-1)?.text);
  if (!blocks.some(isCall) || !said?.trim()) return {};

  const seam = new Seam(said, [TOOL.name]);
  const reply = await send([assistant(shown), user(seam.request)]);
  const calls = reply.blocks.filter(isCall);
  const rest = reply.failure || calls.length === 0 ? undefined : restOfText(seam, reply.blocks);
  if (rest === undefined) return { reply };

  const mended = [...shown.slice(0, -1), { type: "text", text: said + rest }, ...calls];
  const results = calls.map(({ id }) => ({ type: "tool_result", tool_use_id: id, content: "Sunny." }));
  return { reply, nextTurn: await send([assistant(mended), { role: "user", content: results }], () => true) };
}

/** What the reply adds to the text before its first call. Undefined if the reply does not continue that text. */
function restOfText(seam: Seam, blocks: JsonObject[]): string | undefined {
  const texts = blocks.slice(0, blocks.findIndex(isCall)).map(({ text }) => asString(text) ?? "");
  const soFar = seam.add(texts.join(""));
  const verdict = soFar === "undecided" ? seam.end(true) : soFar;
  return verdict === "discard" ? undefined : verdict.rest;
}

const isCall = ({ type }: JsonObject) => type === "tool_use";
