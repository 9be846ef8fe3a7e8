import { parseObject } from "../../../core/json/value.ts";
import { dataOf } from "../../../core/sse/frames.ts";
import { responsesType } from "../../responses-format/events.ts";

export function endOfFrame(frames: string, cursor: number): number | undefined {
  const ending = `"sequence_number":${cursor}}\n\n`;
  for (let at = frames.indexOf(ending); at >= 0; at = frames.indexOf(ending, at + 1)) {
    const end = at + ending.length;
    const event = parseObject(dataOf(frames.slice(frames.lastIndexOf("\n\n", at) + 1, end))) ?? {};
    // An event that was relayed as it came may have a number of its own.
    if (responsesType(event) !== undefined || event.type === "error") return end;
  }
  return undefined;
}
