/** The protocol's events have no numbers, so each frame carries the gateway's in an `id:` line, which its clients ignore. */
import { SEQUENCE_JUMP } from "../../../core/log/view.ts";

export class Numbering {
  /**
   * The last number given out. A jump leaves it alone, so that a reader can tell whether the next frame
   * follows its last.
   */
  cursor = -1;
  private next = 0;

  take(): number {
    this.cursor = this.next++;
    return this.cursor;
  }

  jump(): void {
    this.next += SEQUENCE_JUMP;
  }
}

export function numbered(frame: string, number: number | string): string {
  return `id: ${number}\n${frame}`;
}

export function endOfFrame(frames: string, cursor: number): number | undefined {
  const start = `\n${frames}`.indexOf(`\nid: ${cursor}\n`);
  return start < 0 ? undefined : frames.indexOf("\n\n", start) + 2;
}

export function leavesGap(frames: string, cursor: number): boolean {
  return (Number.parseInt(frames.slice("id: ".length), 10) - cursor) % SEQUENCE_JUMP !== 1;
}
