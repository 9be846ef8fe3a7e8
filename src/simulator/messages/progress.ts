/** The simulator keeps nothing between requests. It finds its position by comparing the history with the script. */
import { quoteStart } from "./quote.ts";
import { type Block, InvalidRequest, type MessagesRequest, textOf } from "./request.ts";
import { OTHER_WORDS, type Script, type ScriptLine, scriptOf, text, thinking } from "./script.ts";
import type { Switches } from "./switches.ts";

interface ScriptPosition {
  script: Script;
  /** The next line, and how many of its characters were sent. A text stays `next` until another block follows. */
  next: number;
  said: number;
  /** The offset in that text at which the last user message's quote begins. Cleared once the reply has text. */
  quoted?: number;
  /** True if the history differs from the script, for example because a client made the history up. */
  offScript: boolean;
}

/** After a complete text, only these words tell a request to continue apart from a new turn. */
const CONTINUE_WORDS = /\b(interrupted|cut off|left off|continue|go on|carry on)\b/i;

/** The lines of the next leg. The last line has the stop reason; if it has none, the turn ends. */
export function nextLeg(request: MessagesRequest, switches: Switches): ScriptLine[] {
  const { position, askedToContinue } = findPosition(request, switches);
  if (request.maxTokens <= 5) return [{ block: text("Well,"), stop: "max_tokens" }];
  const thinksFirst = askedToContinue && (request.thinks || switches.bindsThinking);
  const lines: ScriptLine[] = thinksFirst ? [{ block: thinking("Go on.") }] : [];
  const { said, quoted } = position;
  if (quoted === undefined) return [...lines, ...linesFrom(pastWholeText(position))];
  switch (forgetsCall(position, request, switches) ? "adds-nothing" : switches.afterQuote) {
    case "obeys":
      return [...lines, ...linesFrom({ ...position, said: quoted })];
    case "starts-again":
      return [...lines, ...linesFrom({ ...position, said: 0 })];
    case "says-else":
      return [...lines, { block: text(OTHER_WORDS) }];
    case "adds-nothing":
      return [...lines, { block: text(nextText(position).slice(quoted, said)) }];
  }
}

/** The history shows no trace of a call that was lost, so a model may take its whole text for a whole reply. */
function forgetsCall(position: ScriptPosition, { messages }: MessagesRequest, switches: Switches): boolean {
  const next = position.script(pastWholeText(position).next)?.block;
  if (!switches.callsOnlyIfNamed || next?.type !== "tool_use") return false;
  return !textOf(messages.at(-1)?.content ?? []).includes(JSON.stringify(next.name));
}

function linesFrom(position: ScriptPosition): ScriptLine[] {
  const lines: ScriptLine[] = [];
  for (let at = position.next; !lines.at(-1)?.stop; at++) {
    const line = position.script(at);
    if (!line) break;
    const partly = at === position.next && position.said > 0;
    lines.push(partly ? { ...line, block: text(nextText(position).slice(position.said)) } : line);
  }
  return lines;
}

function nextText({ script, next }: ScriptPosition): string {
  const line = script(next);
  return line ? textOf([line.block]) : "";
}

/** Skips a text of which only spaces are left, since the API refuses a blank block in a history. */
function pastWholeText(position: ScriptPosition): ScriptPosition {
  const whole = position.said > 0 && nextText(position).slice(position.said).trim() === "";
  return whole ? { ...position, next: position.next + 1, said: 0, quoted: undefined } : position;
}

function findPosition(
  request: MessagesRequest,
  switches: Switches,
): { position: ScriptPosition; askedToContinue: boolean } {
  const { messages } = request;
  let position: ScriptPosition | undefined;
  let [turn, askedToContinue, merged] = [0, false, false];
  for (const [at, { role, content }] of messages.entries()) {
    if (role === "assistant") {
      if (!position) throw new InvalidRequest("messages: the first message must use the user role");
      merged = advancePast(position, content) || merged;
      askedToContinue = false;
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
      position &&
      !position.offScript &&
      (position.script(pastWholeText(position).next) || CONTINUE_WORDS.test(prompt))
    ) {
      askedToContinue = true;
      position.quoted = CONTINUE_WORDS.test(prompt)
        ? quoteStart(
            nextText(position).slice(0, position.said),
            textOf(messages[at - 1]?.content.slice(-1) ?? []),
            prompt,
          )
        : undefined;
    } else if (!askedToContinue) {
      position = { script: scriptOf(prompt, turn, request), next: 0, said: 0, offScript: false };
    }
  }
  if (!position) throw new InvalidRequest("messages: a user message is required");
  if (messages.at(-1)?.role === "assistant") checkCut(position, switches);
  return { position, askedToContinue };
}

function checkCut({ script, next, offScript }: ScriptPosition, { acceptsOwnCutsOnly }: Switches): void {
  if (offScript) throw new InvalidRequest("messages: the paused turn is not what the model produced");
  if (acceptsOwnCutsOnly && script(next - 1)?.stop !== "pause_turn") {
    throw new InvalidRequest("messages: the last assistant message does not end where the turn was paused");
  }
}

/** Advances past one assistant message. Returns true if the message holds blocks of several legs. */
function advancePast(position: ScriptPosition, blocks: Block[]): boolean {
  const first = position.next;
  let merged = false;
  for (const block of blocks) {
    // A client may drop thinking, and a mended turn may hold more of it than the script.
    if (position.script(position.next)?.block.type === "thinking") position.next++;
    if (block.type === "thinking" || position.offScript) continue;
    if (block.type !== "text") Object.assign(position, pastWholeText(position));
    merged ||= position.next > first && position.script(position.next - 1)?.stop === "pause_turn";
    if (position.script(position.next)?.block.type !== block.type) position.offScript = true;
    else if (block.type === "text") advancePastText(position, textOf([block]));
    else position.next++;
  }
  return merged;
}

/** The reply to a quote may begin at that quote, or at the start of the text. */
function advancePastText(position: ScriptPosition, words: string): void {
  const { said, quoted } = position;
  const starts = quoted === undefined ? [said] : [quoted, 0, said];
  const start = starts.find((at) => nextText(position).startsWith(words, at));
  position.quoted = undefined;
  if (start === undefined) position.offScript = true;
  else position.said = Math.max(said, start + words.length);
}
