/**
 * Judges whatever a leg brings besides the Responses events that the gateway understands. Such an event is
 * never a reason to call the leg finished. It may be a reason to stop at once. Or it may be a suspected error,
 * which fails the run if the leg then ends without any more work.
 */
import type { Failure } from "../../core/errors.ts";
import { asString, isFilled } from "../../core/json/value.ts";
import { isKnownDetail, readEvent, TEXT_DELTA, type UpstreamEvent } from "../responses-format/events.ts";
import { type ChatChunk, incompleteReasonOf } from "./chat.ts";
import { bareMessageIn, errorInStream, errorInText, quote, troubleIn } from "./error-forms.ts";
import { endedOnUnknown, NOT_ASSEMBLED } from "./failures.ts";

/** What keeps a leg from being read any further. */
export type ReadFailure = Failure | "unreadable";

/** Where in the run an event falls. */
interface EventContext {
  speaksResponses: boolean;
  inItem: boolean;
  /** How many items the run has so far. */
  items: number;
}

/** By the standard, a line that names a field which nobody knows is skipped. */
const UNKNOWN_FIELD = /^(?!data:)[a-z][\w-]*:[^{]*$/i;

const CONTENT = /text|content|answer|message|chunk|token|refusal|audio/;
const KEEP_ALIVE = /^\W*(response\.)?(ping|pong|keep[-_ ]?alive|heart[-_ ]?beat)\W*$/i;
/** Fields that say nothing of the answer: ids, usage and the like. */
const ASIDE =
  /^(id|\w+_id|object|model|created|created_at|timestamp|step|sequence_number|usage|system_fingerprint|service_tier|obfuscation|custom_outputs|databricks_output)$/;
/** Fields in which other formats put their text. */
const ANSWER =
  /^(text|content|delta|token|answer|output|output_text|completion|generated_text|candidates|chunk|result|predictions)$/;

export class SuspectedErrors {
  suspected?: Failure;
  /** Finishing an item clears the suspected error only if the item has this index or a higher one. */
  private clearedFromIndex = 0;
  /** Whether an event that was not understood may have held the answer. */
  anyUnknown = false;
  /** Whether an answer has come in another format. */
  anyForeign = false;
  awaitsFinishReason = false;
  incompleteReason?: string;

  /** `relaysAll`: the client gets every event, understood or not. Other clients get only what the gateway understands. */
  constructor(private readonly relaysAll: boolean) {}

  /** The upstream has gone on with its work: it has sent new text, or finished the item at `index`. */
  clear(index = Infinity): void {
    if (index < this.clearedFromIndex) return;
    this.suspected = undefined;
    this.clearedFromIndex = 0;
  }

  /** A Responses event that finishes no item. */
  weighDetail(event: UpstreamEvent, type: string, context: EventContext): undefined {
    const hasDelta = isFilled(event.value.delta);
    if (type === TEXT_DELTA && hasDelta) this.clear();
    if (!isKnownDetail(type) && !event.value.item) this.noteTrouble(event, context);
    // A client that does not get every event would lose a refusal or audio, unless a finished item repeats it.
    const isOtherContent = type !== TEXT_DELTA && CONTENT.test(type) && !type.includes("reasoning");
    if (isOtherContent && hasDelta && !this.relaysAll) this.suspected ??= NOT_ASSEMBLED;
  }

  weighChat(chunk: ChatChunk): Failure | undefined {
    if (chunk.text === "" && !chunk.hasMore && !chunk.finishReason) return undefined;
    if (chunk.text !== "") this.clear();
    this.anyForeign = true;
    this.awaitsFinishReason = chunk.announcesEnd && !chunk.finishReason;
    this.incompleteReason = incompleteReasonOf(chunk);
    return chunk.hasMore && !this.relaysAll ? NOT_ASSEMBLED : undefined;
  }

  /** A JSON object of no format that the gateway knows. */
  weighObject(event: UpstreamEvent, context: EventContext): undefined {
    const { speaksResponses, inItem, items } = context;
    const keys = Object.keys(event.value).filter((key) => !ASIDE.test(key) && isFilled(event.value[key]));
    const type = asString(event.value.type);
    const isAnswer = keys.some((key) => ANSWER.test(key)) && (type === undefined || CONTENT.test(type));
    // A stream in a format of its own may well speak of errors.
    if (isAnswer && !speaksResponses && !inItem) {
      this.clear();
      this.anyForeign = true;
    } else this.noteTrouble(event, context);
    if (keys.length === 0) return;
    this.anyUnknown = true;
    if (isAnswer && !this.relaysAll && !this.suspected) {
      this.suspected = NOT_ASSEMBLED;
      if (!speaksResponses) this.clearedFromIndex = items;
    }
    this.suspected ??= bareMessageIn(event);
    // An untyped event in the middle of an item may be an error, so `[DONE]` alone does not complete the answer.
    if (type === undefined && inItem) this.suspected ??= endedOnUnknown(quote(event.data));
  }

  /** A frame that holds no JSON object. It is only accepted from an upstream that has a format of its own. */
  weighText(text: string, { speaksResponses, inItem }: EventContext): ReadFailure | undefined {
    const error = errorInText(text);
    if (speaksResponses && /^\s*(null|[\d.]+)\s*$/.test(text)) return undefined;
    if (speaksResponses || inItem || /^\s*[{[]/.test(text)) return error ?? "unreadable";
    this.suspected = error;
    this.anyUnknown = true;
    this.anyForeign = true;
    return undefined;
  }

  /** A server that has failed may still close its open items, so finishing those does not clear the suspected error. */
  private noteTrouble(event: UpstreamEvent, { inItem, items }: EventContext): void {
    const trouble = troubleIn(event);
    if (!trouble) return;
    this.suspected = trouble;
    this.clearedFromIndex = inItem ? items : 0;
  }
}

export function weighStrayLine(line: string): ReadFailure | undefined {
  const error = errorInStream(readEvent(line)) ?? errorInText(line);
  return error ?? (UNKNOWN_FIELD.test(line) ? undefined : "unreadable");
}

export function isKeepAlive({ data, name, value, unparsed }: UpstreamEvent): boolean {
  if (name === "error") return false;
  if (unparsed) return data.trim() === "" || KEEP_ALIVE.test(name ?? "") || KEEP_ALIVE.test(data);
  const label = asString(value.type ?? value.event) ?? name;
  if (label !== undefined && label !== "message") return KEEP_ALIVE.test(label);
  return Object.keys(value).every((key) => KEEP_ALIVE.test(key));
}
