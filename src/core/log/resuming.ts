/** Where a reader that already has some frames goes on. */
import type { FrameList } from "../sse/frame-list.ts";
import { SEQUENCE_JUMP, type View } from "./view.ts";

const END_OF_FRAME = /\n\n/g;

/**
 * Those of one write's frames that follow the frame numbered `cursor`. `last` is the number of the write's
 * last frame. Returns nothing if they would repeat words that the client had from a driver that never stored them.
 */
export function framesAfter(
  view: View,
  frames: FrameList,
  cursor: number,
  last: number,
): FrameList | undefined {
  const { endOfFrame, leavesGap } = view;
  if (!endOfFrame) return countedAfter(frames, cursor, last);
  const rest = frames.after((text) => endOfFrame(text, cursor));
  const [first] = rest.parts;
  return first && leavesGap?.(first.toString(), cursor) ? undefined : rest;
}

/** For a view in which every frame takes the next number, without showing it. */
function countedAfter(frames: FrameList, cursor: number, last: number): FrameList | undefined {
  const endsIn = (text: string) => Array.from(text.matchAll(END_OF_FRAME), ({ index }) => index + 2);
  const count = frames.parts.reduce((sum, part) => sum + endsIn(part.toString()).length, 0);
  let known = cursor - (last - count);
  if (known <= 0) return count === 0 || known % SEQUENCE_JUMP === 0 ? frames : undefined;
  return frames.after((text) => {
    const ends = endsIn(text);
    const end = ends[known - 1];
    known -= ends.length;
    return end;
  });
}
