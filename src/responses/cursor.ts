import { asNumber, parseObject } from "../json/value.ts";
import { dataOf, splitFrames } from "../sse/frames.ts";
import { responsesType } from "./events.ts";

/**
 * The frames that a reader at `cursor` has not had. A frame with no sequence number belongs after
 * the numbered one before it, so a resuming reader may get it twice but never misses it.
 */
export function framesAfter(frames: string, cursor: number): string {
  if (cursor < 0) return frames;
  const all = splitFrames(frames);
  let seen = 0;
  for (const [position, one] of all.entries()) {
    const event = parseObject(dataOf(one)) ?? {};
    const numbered = responsesType(event) !== undefined || event.type === "error";
    const sequence = numbered ? asNumber(event.sequence_number) : undefined;
    if (sequence === undefined) continue;
    if (sequence > cursor) break;
    seen = position + 1;
  }
  return all.slice(seen).join("");
}
