/** A follow-up is the client's own bytes with the answer so far added, so that its prompt cache still hits. */
import { elements, listed, member, objectText, Raw, rawArray, splice, stringIn } from "../../json/text.ts";
import type { Json } from "../../log/format.ts";

/** Newer models refuse to go on from half a text unless a user asks them to. No client sees this message. */
export const GO_ON = objectText({
  role: "user",
  content:
    "Your reply was cut off by a broken connection. Continue from exactly where it stopped. Do not repeat anything, and do not mention the break. If the reply was already complete, add nothing.",
});

/** `lines` has the run's blocks, with `GO_ON` wherever it was sent. */
export function followUp(firstLeg: string, lines: Json[], container: string | undefined): string {
  const history = lines.filter((line) => !isBlankText(line));
  if (history.length === 0) return firstLeg;
  const own = member(firstLeg, "messages") as Json;
  const last = elements(own).at(-1);
  const folded = stringIn(member(last, "role")) === "assistant" ? last : undefined;
  const kept = own.slice(0, folded ? own.lastIndexOf(folded) : -1);
  const comma = last === undefined || folded ? "" : ",";
  const body = splice(firstLeg, "messages", `${kept}${comma}${listed(messagesOf(history, folded))}]`);
  return container === undefined ? body : withContainer(body, container);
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
    const answer = blocks.length > 0 ? [splice(base, "content", rawArray(blocks).text)] : [];
    return at === 0 ? answer : [GO_ON, ...answer];
  });
}

function blocksOf(message: Json | undefined): Json[] {
  const content = member(message, "content");
  return content && stringIn(content)
    ? [objectText({ type: "text", text: new Raw(content) })]
    : elements(content);
}

export function namesContainer(body: string): boolean {
  const own = member(body, "container");
  return Boolean(stringIn(own) ?? stringIn(member(own, "id")));
}

export function setsFormat(body: string): boolean {
  const formats = [member(member(body, "output_config"), "format"), member(body, "output_format")];
  return formats.some((format) => format?.startsWith("{"));
}

/** A client's own object names its skills, which the container still needs. */
function withContainer(body: string, id: string): string {
  const own = member(body, "container");
  const text = JSON.stringify(id);
  return splice(body, "container", own?.startsWith("{") ? splice(own, "id", text) : text);
}
