/** The simulator keeps nothing between requests, so it finds its place by holding the history to the script. */
import { type Block, InvalidRequest, type MessagesRequest, textOf } from "./request.ts";
import { type Line, type Script, scriptOf, text, thinking } from "./script.ts";
import type { Switches } from "./switches.ts";

interface Place {
  script: Script;
  /** The next line, and how much of its text has been said. */
  next: number;
  said: number;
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
  for (let at = place.next; !lines.at(-1)?.stop; at++) {
    const line = place.script(at);
    if (!line) break;
    const partly = at === place.next && place.said > 0;
    lines.push(partly ? { ...line, block: text(textOf([line.block]).slice(place.said)) } : line);
  }
  return lines;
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
    if (answered && place && !place.strayed && (place.script(place.next) || GO_ON.test(prompt))) {
      goesOn = true;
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
    merged ||= place.next > first && place.script(place.next - 1)?.stop === "pause_turn";
    const expected = place.script(place.next)?.block;
    const [words, whole] = [textOf([block]), textOf(expected ? [expected] : [])];
    if (expected?.type !== block.type || !whole.startsWith(words, place.said)) {
      place.strayed = true;
      continue;
    }
    place.said += words.length;
    // What is left may be a space alone, and a block of that could not be sent back.
    if (whole.slice(place.said).trim() === "") Object.assign(place, { next: place.next + 1, said: 0 });
  }
  return merged;
}
