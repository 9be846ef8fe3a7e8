/** A follow-up is the client's own bytes with the answer so far added, so that its prompt cache still hits. */
import {
  elements,
  listed,
  member,
  memberSpans,
  objectText,
  pieces,
  Raw,
  rawArray,
  type Span,
  splice,
  stringIn,
} from "../../json/text.ts";
import type { Json } from "../../log/format.ts";

/** Newer models refuse to go on from half a text unless a user asks them to. No client sees this message. */
export const GO_ON = objectText({
  role: "user",
  content:
    "Your reply was cut off by a broken connection. Continue from exactly where it stopped. Do not repeat anything, and do not mention the break. If the reply was already complete, add nothing.",
});

export class FirstLeg {
  private foundSpans?: Map<string, Span>;

  constructor(private readonly text: string) {}

  get namesContainer(): boolean {
    const own = this.member("container");
    return Boolean(stringIn(own) ?? stringIn(member(own, "id")));
  }

  get setsFormat(): boolean {
    const formats = [member(this.member("output_config"), "format"), this.member("output_format")];
    return formats.some((format) => format?.startsWith("{"));
  }

  /** `lines` has the run's blocks, with `GO_ON` wherever it was sent. */
  followUp(lines: Json[], container: string | undefined): string {
    const history = lines.filter((line) => !isBlankText(line));
    if (history.length === 0) return this.text;
    const own = this.member("messages") as Json;
    const span = pieces(own).at(-1);
    const last = span && own.slice(span.start, span.end);
    const folded = stringIn(member(last, "role")) === "assistant" ? last : undefined;
    const kept = own.slice(0, folded ? span?.start : -1);
    const comma = last === undefined || folded ? "" : ",";
    const messages = `${kept}${comma}${listed(messagesOf(history, folded))}]`;
    return splice(
      this.text,
      { messages, ...(container !== undefined && { container: this.containerAs(container) }) },
      this.spans,
    );
  }

  /** A client's own object names its skills, which the container still needs. */
  private containerAs(id: string): Json {
    const own = this.member("container");
    return own?.startsWith("{") ? splice(own, { id: JSON.stringify(id) }) : JSON.stringify(id);
  }

  /** Found once, since the request may be long. */
  private get spans(): Map<string, Span> {
    this.foundSpans ??= memberSpans(this.text);
    return this.foundSpans;
  }

  private member(key: string): Json | undefined {
    const span = this.spans.get(key);
    return span && this.text.slice(span.start, span.end);
  }
}

/** The API may send such a block, but refuses it in a request. */
function isBlankText(block: Json): boolean {
  return stringIn(member(block, "type")) === "text" && stringIn(member(block, "text"))?.trim() === "";
}

/** The first blocks join an assistant message that ended the client's own history. */
function messagesOf(history: Json[], folded: Json | undefined): Json[] {
  const turns: Json[][] = [blocksOf(folded)];
  for (const line of history) {
    if (line === GO_ON) turns.push([]);
    else turns.at(-1)?.push(line);
  }
  return turns.flatMap((blocks, at) => {
    const base = (at === 0 && folded) || objectText({ role: "assistant" });
    const answer = blocks.length > 0 ? [splice(base, { content: rawArray(blocks).text })] : [];
    return at === 0 ? answer : [GO_ON, ...answer];
  });
}

function blocksOf(message: Json | undefined): Json[] {
  const content = member(message, "content");
  return content && stringIn(content)
    ? [objectText({ type: "text", text: new Raw(content) })]
    : elements(content);
}
