/** The simulator keeps nothing between requests, so it finds its place by holding the history to the script. */
import { quoteStart } from "./quote.ts";
import { type Block, InvalidRequest, type MessagesRequest, textOf } from "./request.ts";
import { type Line, OTHER_WORDS, type Script, scriptOf, text, thinking } from "./script.ts";
import type { Switches } from "./switches.ts";

interface Place {
  script: Script;
  /** The next line, and how much of its text has been said. A text stays next until something follows it. */
  next: number;
  said: number;
  /** Where in that text the last user message's quote begins, until the reply to that message has text. */
  quoted?: number;
  /** The history holds something that the script does not, as one that a client made up does. */
  strayed: boolean;
}

/** Where all the text had been said, only its wording tells a request to go on from a new turn. */
const GO_ON = /\b(interrupted|cut off|left off|continue|go on|carry on)\b/i;

/** The blocks of the next leg. The last has the reason for which it stops, unless the turn is over. */
export function nextLeg(request: MessagesRequest, switches: Switches): Line[] {
  const { place, goesOn } = findPlace(request, switches);
  if (request.maxTokens <= 5) return [{ block: text("Well,"), stop: "max_tokens" }];
  const thinksFirst = goesOn && (request.thinks || switches.bindsThinking);
  const lines: Line[] = thinksFirst ? [{ block: thinking("Go on.") }] : [];
  const { said, quoted } = place;
  if (quoted === undefined) return [...lines, ...linesFrom(pastWholeText(place))];
  switch (switches.afterQuote) {
    case "obeys":
      return [...lines, ...linesFrom({ ...place, said: quoted })];
    case "starts-again":
      return [...lines, ...linesFrom({ ...place, said: 0 })];
    case "says-else":
      return [...lines, { block: text(OTHER_WORDS) }];
    case "adds-nothing":
      return [...lines, { block: text(nextText(place).slice(quoted, said)) }];
  }
}

function linesFrom(place: Place): Line[] {
  const lines: Line[] = [];
  for (let at = place.next; !lines.at(-1)?.stop; at++) {
    const line = place.script(at);
    if (!line) break;
    const partly = at === place.next && place.said > 0;
    lines.push(partly ? { ...line, block: text(nextText(place).slice(place.said)) } : line);
  }
  return lines;
}

function nextText({ script, next }: Place): string {
  const line = script(next);
  return line ? textOf([line.block]) : "";
}

/** What is left of a text may be a space alone, and a block of that could not be sent back. */
function pastWholeText(place: Place): Place {
  const whole = place.said > 0 && nextText(place).slice(place.said).trim() === "";
  return whole ? { ...place, next: place.next + 1, said: 0, quoted: undefined } : place;
}

function findPlace(request: MessagesRequest, switches: Switches): { place: Place; goesOn: boolean } {
  const { messages } = request;
  let place: Place | undefined;
  let [turn, goesOn, merged] = [0, false, false];
  for (const [at, { role, content }] of messages.entries()) {
    if (role === "assistant") {
      if (!place) throw new InvalidRequest("messages: the first message must use the user role");
      merged = follow(place, content) || merged;
      goesOn = false;
      continue;
    }
    if (merged && switches.refusesMergedTurns) {
      throw new InvalidRequest(`messages.${at}: the assistant message before it holds several responses`);
    }
    const prompt = textOf(content);
    const answered = messages[at - 1]?.role === "assistant";
    if (answered) turn++;
    if (
      answered &&
      place &&
      !place.strayed &&
      (place.script(pastWholeText(place).next) || GO_ON.test(prompt))
    ) {
      goesOn = true;
      place.quoted = GO_ON.test(prompt)
        ? quoteStart(
            nextText(place).slice(0, place.said),
            textOf(messages[at - 1]?.content.slice(-1) ?? []),
            prompt,
          )
        : undefined;
    } else if (!goesOn) {
      place = { script: scriptOf(prompt, turn, request), next: 0, said: 0, strayed: false };
    }
  }
  if (!place) throw new InvalidRequest("messages: a user message is required");
  if (messages.at(-1)?.role === "assistant") checkCut(place, switches);
  return { place, goesOn };
}

function checkCut({ script, next, strayed }: Place, { acceptsOwnCutsOnly }: Switches): void {
  if (strayed) throw new InvalidRequest("messages: the paused turn is not what the model produced");
  if (acceptsOwnCutsOnly && script(next - 1)?.stop !== "pause_turn") {
    throw new InvalidRequest("messages: the last assistant message does not end where the turn was paused");
  }
}

/** Moves past one assistant message, and tells whether it runs across a pause. */
function follow(place: Place, blocks: Block[]): boolean {
  const first = place.next;
  let merged = false;
  for (const block of blocks) {
    // A client may drop thinking, and a mended turn may hold more of it than the script.
    if (place.script(place.next)?.block.type === "thinking") place.next++;
    if (block.type === "thinking" || place.strayed) continue;
    if (block.type !== "text") Object.assign(place, pastWholeText(place));
    merged ||= place.next > first && place.script(place.next - 1)?.stop === "pause_turn";
    if (place.script(place.next)?.block.type !== block.type) place.strayed = true;
    else if (block.type === "text") followText(place, textOf([block]));
    else place.next++;
  }
  return merged;
}

/** The reply to a quote may begin at that quote, or at the start of the text. */
function followText(place: Place, words: string): void {
  const { said, quoted } = place;
  const starts = quoted === undefined ? [said] : [quoted, 0, said];
  const start = starts.find((at) => nextText(place).startsWith(words, at));
  place.quoted = undefined;
  if (start === undefined) place.strayed = true;
  else place.said = Math.max(said, start + words.length);
}
