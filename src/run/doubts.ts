/**
 * Weighs what a leg brings besides the Responses events that the gateway understands. Such an event
 * is never a reason to call the leg finished. It may be a reason to stop at once, or a doubt: a
 * failure that stands if the leg ends with no more work done.
 */
import type { Failure } from "../errors.ts";
import { isFilled } from "../json/value.ts";
import { type ChatChunk, incompleteReasonOf } from "../responses/chat.ts";
import { isKnownDetail, readEvent, TEXT_DELTA, type UpstreamEvent } from "../responses/events.ts";
import { natureOf } from "../responses/unfamiliar.ts";
import { errorInStream, errorInText, quote, troubleIn } from "../supervisor/error-forms.ts";
import { endedOnUnknown, NOT_ASSEMBLED } from "./failures.ts";

/** What keeps a leg from being read any further. */
export type Setback = Failure | "unreadable";

/** Where in the run an event falls. */
export interface Setting {
  speaksResponses: boolean;
  inItem: boolean;
}

/** By the standard, a line that names a field which nobody knows is skipped. */
const UNKNOWN_FIELD = /^(?!data:)[a-z][\w-]*:[^{]*$/i;

export class Doubts {
  standing?: Failure;
  /** Whether an event that was not understood may have held the answer. */
  anyUnknown = false;
  /** Whether an answer has come in another format. */
  anyForeign = false;
  awaitsFinishReason = false;
  incompleteReason?: string;

  /** `relaysAll`: the client gets every event, understood or not. Any other has only what is made of them. */
  constructor(private readonly relaysAll: boolean) {}

  /** The upstream has gone on with its work. */
  dispel(): void {
    this.standing = undefined;
  }

  /** A Responses event that finishes no item. */
  weighDetail(event: UpstreamEvent, type: string): undefined {
    if (type === TEXT_DELTA) return void this.dispel();
    if (!isKnownDetail(type)) this.standing = troubleIn(event) ?? this.standing;
    // Of a refusal, audio or the like, a response object has only what a finished item brings.
    const isOtherContent = type.endsWith(".delta") && !/reasoning|_call/.test(type);
    if (isOtherContent && isFilled(event.value.delta) && !this.relaysAll) this.standing ??= NOT_ASSEMBLED;
  }

  weighChat(chunk: ChatChunk): Failure | undefined {
    if (chunk.text === "" && !chunk.hasMore && !chunk.finishReason) return undefined;
    if (chunk.text !== "") this.dispel();
    this.anyForeign = true;
    this.awaitsFinishReason = chunk.announcesEnd && !chunk.finishReason;
    this.incompleteReason = incompleteReasonOf(chunk);
    return chunk.hasMore && !this.relaysAll ? NOT_ASSEMBLED : undefined;
  }

  /** A JSON object of no format that the gateway knows. */
  weighObject(event: UpstreamEvent, { speaksResponses, inItem }: Setting): Failure | undefined {
    const nature = natureOf(event);
    const untyped = event.value.type === undefined;
    // An answer may well speak of errors.
    const isAnswer = nature === "answer" && !speaksResponses && !inItem;
    const trouble = isAnswer ? undefined : troubleIn(event);
    this.standing = isAnswer ? undefined : (trouble ?? this.standing);
    if (trouble || nature === "aside") return undefined;
    this.anyUnknown = true;
    this.anyForeign ||= isAnswer;
    if (untyped && nature === "answer" && !this.relaysAll) return NOT_ASSEMBLED;
    // After half an answer it may be anything, so `[DONE]` alone does not make that answer whole.
    if (untyped && inItem) this.standing ??= endedOnUnknown(quote(event.data));
    return undefined;
  }

  /** A frame that holds no JSON object. Only an upstream with a format of its own can mean anything by it. */
  weighText(text: string, { speaksResponses, inItem }: Setting): Setback | undefined {
    const error = errorInText(text);
    if (speaksResponses || inItem || /^\s*[{[]/.test(text)) return error ?? "unreadable";
    this.standing = error;
    this.anyUnknown = true;
    this.anyForeign = true;
    return undefined;
  }
}

export function weighStrayLine(line: string): Setback | undefined {
  const error = errorInStream(readEvent(line)) ?? errorInText(line);
  return error ?? (UNKNOWN_FIELD.test(line) ? undefined : "unreadable");
}
