/** Cuts the task's first text in half, and asks the model for the rest as the gateway would. */
import { asString, type JsonObject } from "../../../core/json/value.ts";
import { Seam as SeamMatcher } from "../../../protocols/mending/seam.ts";
import type { Recording } from "./record.ts";
import { allAnswered, assistant, blocksOf, type Task, user } from "./task.ts";

export interface Seam {
  reply: Recording;
  /** The blocks that a client would have after the mend. Unset if the reply does not continue the text. */
  mended?: JsonObject[];
}

/** Undefined if the task has no text to cut. */
export async function trySeam({ legs, send }: Task): Promise<Seam | undefined> {
  const blocks = blocksOf(legs);
  const at = blocks.findIndex((block, index) => hasText(block) && allAnswered(blocks.slice(0, index)));
  if (at < 0) return undefined;
  const characters = [...String(blocks[at]?.text).trim()];
  const said = characters.slice(0, Math.ceil(characters.length / 2)).join("");
  const endingIn = (text: string) => [...blocks.slice(0, at), { type: "text", text }];

  const matcher = new SeamMatcher(said);
  const reply = await send([assistant(endingIn(said)), user(matcher.request)], (soFar) =>
    soFar.some(hasText),
  );
  const verdict = matcher.add(asString(reply.blocks.find(hasText)?.text) ?? "");
  return { reply, mended: typeof verdict === "string" ? undefined : endingIn(said + verdict.rest) };
}

const hasText = ({ text }: JsonObject) => Boolean(asString(text)?.trim());
