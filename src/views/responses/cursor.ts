import { parseObject } from "../../json/value.ts";
import { responsesType } from "../../responses/events.ts";
import { dataOf } from "../../sse/frames.ts";

/**
 * One write's numbers have no gaps, so the cursor is either one of them or before all.
 *
 * A frame with no sequence number belongs after the numbered one before it, so a resuming reader may
 * get it twice but never misses it.
 */
export function framesAfter(frames: string, cursor: number): string {
  const ending = `"sequence_number":${cursor}}\n\n`;
  for (let at = frames.indexOf(ending); at >= 0; at = frames.indexOf(ending, at + 1)) {
    const end = at + ending.length;
    const event = parseObject(dataOf(frames.slice(frames.lastIndexOf("\n\n", at) + 1, end))) ?? {};
    // An event that was relayed as it came may have a number of its own.
    if (responsesType(event) !== undefined || event.type === "error") return frames.slice(end);
  }
  return frames;
}
