/**
 * When a leg breaks in a text that the client has partly seen, the rest must come from another leg. A seam is
 * where the two texts meet. A model that is only asked to go on may start again, apologise or skip a word, so
 * the gateway quotes the end of the text and asks the model to repeat it first. The repeat shows that the
 * reply continues from the right place, and is cut off before the client sees it.
 */

const QUOTE_LENGTH = 40;
/** A model would complete half a word, so a quote reaches this much further back for the word's start. */
const LONGEST_WORD = 16;
/** A low estimate, so that the repeat's tokens are not undercounted. */
const BYTES_PER_TOKEN = 2;

/** The end of a sentence, a bracket or a fence, and any quotes or emphasis around it. */
const FINISHED = /([.!?…。！？)\]}）」』]|```)["'”’»*_]*$/;

/** Whether a reply continues the text. If so, the client has `repeat` already, and is sent `rest`. */
export type SeamVerdict = "undecided" | "discard" | { repeat: string; rest: string };

export class Seam {
  private readonly whole: string;
  private readonly quote: string;
  private readonly trailingSpace: string;
  /** The reply so far, in two parts. */
  private leadingSpace = "";
  private reply = "";
  private agreesWithWhole = true;

  /** `said` is the text that the client has. `tools` are those whose calls had begun after it. */
  constructor(
    private readonly said: string,
    private readonly tools: readonly string[] = [],
  ) {
    this.whole = said.trim();
    this.quote = endOf(this.whole);
    this.trailingSpace = said.slice(said.trimEnd().length);
  }

  /** The message that asks for the rest. No client sees it. */
  get request(): string {
    const end = this.quote === this.whole ? this.said : this.quote + this.trailingSpace;
    const names = this.tools.map((name) => JSON.stringify(name)).join(", ");
    const last = names
      ? `After that text you had begun to call ${names}. That call was lost and has not run, so make it again in full, with any others that you meant to make.`
      : "If you meant to call a tool next, do so. If the reply was already complete, repeat that text and add nothing.";
    return (
      "Your reply was cut off by a broken connection. It ended with the text between these tags:\n" +
      `<end>${end}</end>\n` +
      "Begin by repeating exactly that text, without the tags, and then continue from there as if nothing had happened. " +
      `Do not mention the break. ${last}`
    );
  }

  /** How many tokens the repeat may take. */
  get tokens(): number {
    return Math.ceil(Buffer.byteLength(this.quote) / BYTES_PER_TOKEN);
  }

  /** Takes the next piece of the reply's text. */
  add(piece: string): SeamVerdict {
    const words = this.reply === "" ? piece.trimStart() : piece;
    const at = this.reply.length;
    this.leadingSpace += piece.slice(0, piece.length - words.length);
    this.agreesWithWhole &&= words.startsWith(this.whole.slice(at, at + words.length));
    this.reply += words;
    // In a text that repeats itself, the quote and what follows it cannot be told from the whole text again.
    if (this.isAmbiguous) return "discard";
    if (this.agreesWithWhole && this.reply.length < this.whole.length) return "undecided";
    const verdict = this.split();
    if (!verdict) return this.quote.startsWith(this.reply) ? "undecided" : "discard";
    return verdict.rest.trim() === "" ? "undecided" : verdict;
  }

  /**
   * Judges a reply whose text has ended. A reply that only repeated is accepted if a tool call follows or the
   * text looks finished, since nothing else shows that no words are missing.
   */
  end(callFollows: boolean): Exclude<SeamVerdict, "undecided"> {
    // The call that had begun shows that the text was whole, so a reply with only the call lacks nothing.
    if (callFollows && this.tools.length > 0 && this.reply === "") return { repeat: "", rest: "" };
    const verdict = this.split();
    if (!verdict) return "discard";
    if (verdict.rest.trim() !== "") return verdict;
    return callFollows || isFinished(this.whole)
      ? { repeat: verdict.repeat + verdict.rest, rest: "" }
      : "discard";
  }

  private get isAmbiguous(): boolean {
    const { whole, quote, reply } = this;
    return this.agreesWithWhole && reply.length >= whole.length && whole !== quote && whole.startsWith(quote);
  }

  private split(): { repeat: string; rest: string } | undefined {
    const { reply, whole, quote, trailingSpace } = this;
    const repeated = [whole, quote].find((text) => reply.startsWith(text));
    if (repeated === undefined) return undefined;
    let end = repeated.length;
    for (const space of trailingSpace) {
      if (reply[end] !== space) break;
      end++;
    }
    return { repeat: this.leadingSpace + reply.slice(0, end), rest: reply.slice(end) };
  }
}

/** A full stop after a digit may be a decimal point, and a bracket or a fence may close only an inner part. */
function isFinished(text: string): boolean {
  const count = (pattern: RegExp) => text.match(pattern)?.length ?? 0;
  const isOpen = count(/[[{]/g) > count(/[\]}]/g) || count(/```/g) % 2 === 1;
  const end = text.slice(-QUOTE_LENGTH);
  return FINISHED.test(end) && !/\d\.$/.test(end) && !isOpen;
}

function endOf(text: string): string {
  // By code point, so that no character is cut in two.
  const characters = [...text.slice(-2 * (QUOTE_LENGTH + LONGEST_WORD) - 1)];
  const end = characters.slice(-QUOTE_LENGTH).join("");
  const before = characters.slice(-QUOTE_LENGTH - LONGEST_WORD, -QUOTE_LENGTH).join("");
  const startOfWord = before.length + end.length === text.length ? /(?:^|\s)(\S*)$/ : /\s(\S*)$/;
  return ((startOfWord.exec(before)?.[1] ?? "") + end).trimStart();
}
