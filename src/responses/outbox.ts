import type { Ledger } from "../json/ledger.ts";
import { patch } from "../json/text.ts";
import { frame } from "../sse/frames.ts";
import type { Dialect } from "./events.ts";

/**
 * A dead driver may have sent deltas that it never stored. Its successor starts this far ahead,
 * more than any driver can leave unstored, so that no number ever names two events.
 */
const SEQUENCE_JUMP = 10_000_000;

/** Frames ready for the client. */
export interface Output {
  frames: string;
  /** False if they only extend stored items, and so may go out before they are stored themselves. */
  storeFirst: boolean;
}

/** Numbers the client's events and collects them as frames. */
export class Outbox {
  private readonly state: { next: number; named: boolean };
  private frames = "";
  private storeFirst = false;

  constructor(ledger: Ledger, dialect: Dialect) {
    this.state = ledger.record("outbox", { next: 0, named: dialect === "openai" });
  }

  /** The last sequence number given out. */
  get cursor(): number {
    return this.state.next - 1;
  }

  /** An upstream that writes `event:` lines gets them mirrored. */
  nameFrames(): void {
    this.state.named = true;
  }

  jump(): void {
    this.state.next += SEQUENCE_JUMP;
  }

  send(type: string, event: string, changes: Record<string, unknown> = {}): void {
    this.extend(this.unnumbered(type, patch(event, { type, ...changes, sequence_number: undefined })));
    this.storeFirst = true;
  }

  /** An event's frame up to the place of its sequence number, which always comes last. */
  unnumbered(type: string, event: string): string {
    return frame(event, this.state.named ? type : undefined).slice(0, -"}\n\n".length);
  }

  extend(unnumbered: string): void {
    this.frames += `${unnumbered},"sequence_number":${this.state.next++}}\n\n`;
  }

  relay(data: string, name: string | undefined): void {
    this.frames += frame(data, name);
    this.storeFirst = true;
  }

  /** Something happened that must be stored at once, whether or not the client sees it. */
  urge(): void {
    this.storeFirst = true;
  }

  take(): Output {
    const output = { frames: this.frames, storeFirst: this.storeFirst };
    this.frames = "";
    this.storeFirst = false;
    return output;
  }
}
