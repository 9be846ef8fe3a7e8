/**
 * The fast path. Nearly every event is a text delta that differs from the one before in its text
 * alone. After the general path has rewritten one such delta, its successors are recognised by the
 * text around the value and get the same rewriting by concatenation, without being parsed.
 */
import type { GrowingText } from "../json/ledger.ts";
import { escapeLineSeparators } from "../json/text.ts";
import { asString, parseJson } from "../json/value.ts";
import { aroundDelta, TEXT_DELTA, type UpstreamEvent } from "./events.ts";
import type { Outbox } from "./outbox.ts";

// biome-ignore lint/suspicious/noControlCharactersInRegex: JSON forbids these in a string
const STRING_WITHOUT_ESCAPES = /^"[^"\\\u0000-\u001f\u0085\u2028\u2029]*"$/;

export class DeltaTemplate {
  private readonly name: string | undefined;
  private readonly before: string;
  private readonly after: string;
  private readonly frameBefore: string;
  private readonly frameAfter: string;

  constructor(
    source: UpstreamEvent,
    rewritten: string,
    private readonly text: GrowingText,
    private readonly outbox: Outbox,
  ) {
    this.name = source.name;
    [this.before, this.after] = aroundDelta(source.data);
    const [before, after] = aroundDelta(escapeLineSeparators(rewritten));
    const unnumbered = outbox.unnumbered(TEXT_DELTA, before + after);
    const cut = unnumbered.length - (after.length - "}".length);
    this.frameBefore = unnumbered.slice(0, cut);
    this.frameAfter = unnumbered.slice(cut);
  }

  /** False, with nothing done, if the event is anything but this delta with another text. */
  apply(data: string, name: string | undefined): boolean {
    const start = this.before.length;
    const end = data.length - this.after.length;
    // Comparing slices is several times faster than `startsWith`, which V8 does a character at a time.
    if (name !== this.name || data.slice(0, start) !== this.before || data.slice(end) !== this.after) {
      return false;
    }
    const literal = data.slice(start, end);
    const plain = STRING_WITHOUT_ESCAPES.test(literal);
    const delta = plain ? literal.slice(1, -1) : decode(literal);
    if (delta === undefined) return false;
    this.text.append(delta);
    this.outbox.repeat(this.frameBefore, plain ? literal : escapeLineSeparators(literal), this.frameAfter);
    return true;
  }
}

function decode(literal: string): string | undefined {
  return literal.startsWith('"') && literal.endsWith('"') ? asString(parseJson(literal)) : undefined;
}
