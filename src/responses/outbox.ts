import type { Ledger } from "../json/ledger.ts";
import { escapeLineSeparators, patch } from "../json/text.ts";
import { frame } from "../sse/frames.ts";
import type { Dialect } from "./events.ts";
import { packRepeat } from "./packed.ts";

/**
 * A dead driver may have sent deltas that it never stored. Its successor starts this far ahead,
 * more than any driver can leave unstored, so that no number ever names two events.
 */
const SEQUENCE_JUMP = 10_000_000;

/** Frames ready for the client. */
export interface Output {
  frames: string;
  /** The same, for storing after the output before it. */
  packed: string;
  /** False if they only extend stored items, and so may go out before they are stored themselves. */
  storeFirst: boolean;
}

/** Numbers the client's events and collects them as frames. */
export class Outbox {
  private readonly state: { next: number; named: boolean };
  // Joined once, since a string built by `+=` is a tree of small objects for the collector to walk.
  private frames: string[] = [];
  private packed: string[] = [];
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
    return frame(escapeLineSeparators(event), this.state.named ? type : undefined).slice(0, -"}\n\n".length);
  }

  extend(unnumbered: string): void {
    this.add(this.numbered(unnumbered));
  }

  /** The frame before, again, with another delta. */
  repeat(before: string, literal: string, after: string): void {
    this.add(this.numbered(before + literal + after), packRepeat(literal));
  }

  relay(data: string, name: string | undefined): void {
    this.add(frame(data, name));
    this.storeFirst = true;
  }

  /** Something happened that must be stored at once, whether or not the client sees it. */
  urge(): void {
    this.storeFirst = true;
  }

  take(): Output {
    const output = {
      frames: this.frames.join(""),
      packed: this.packed.join(""),
      storeFirst: this.storeFirst,
    };
    this.frames = [];
    this.packed = [];
    this.storeFirst = false;
    return output;
  }

  private numbered(unnumbered: string): string {
    return `${unnumbered},"sequence_number":${this.state.next++}}\n\n`;
  }

  private add(text: string, packed = text): void {
    this.frames.push(text);
    this.packed.push(packed);
  }
}
