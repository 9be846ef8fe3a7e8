/** Cuts the task's first text in half, and asks the model for the rest as the gateway would. */
import { asString, type JsonObject } from "../../../json/value.ts";
import type { Recording } from "./record.ts";
import { allAnswered, assistant, blocksOf, type Task, user } from "./task.ts";

export interface Seam {
  reply: Recording;
  /** The blocks that a client would have after the mend. Unset if the reply does not continue the text. */
  mended?: JsonObject[];
}

const QUOTE_LENGTH = 40;

/** Undefined if the task has no text to cut. */
export async function trySeam({ legs, send }: Task): Promise<Seam | undefined> {
  const blocks = blocksOf(legs);
  const at = blocks.findIndex((block, index) => hasText(block) && allAnswered(blocks.slice(0, index)));
  if (at < 0) return undefined;
  const characters = [...String(blocks[at]?.text).trim()];
  const half = characters.slice(0, Math.ceil(characters.length / 2));
  const [said, quote] = [half.join("").trim(), half.slice(-QUOTE_LENGTH).join("").trim()];
  const endingIn = (text: string) => [...blocks.slice(0, at), { type: "text", text }];

  const request = `Your reply was cut off. Begin by repeating its last words exactly, then go on:\n\n${quote}`;
  const reply = await send([assistant(endingIn(said)), user(request)], (soFar) => soFar.some(hasText));
  const words = asString(reply.blocks.find(hasText)?.text)?.trim() ?? "";
  const repeated = [said, quote].find((start) => words.startsWith(start));
  const rest = repeated && words.slice(repeated.length);
  return { reply, mended: rest ? endingIn(said + rest) : undefined };
}

const hasText = ({ text }: JsonObject) => Boolean(asString(text)?.trim());
