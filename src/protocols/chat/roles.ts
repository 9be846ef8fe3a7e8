/** What each of a leg's chunks is, as far as holding goes. */
import { asArray, asObject, isFilled, type JsonObject, parseObject } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";
import { DONE } from "../../core/sse/frames.ts";
import type { ItemEvent, Role } from "../mending/hold.ts";
import type { ErrorEvent } from "../mending/relay-legs.ts";
import { retryableStatusOf } from "../mending/reported-errors.ts";
import { type Chunk, chunkOf, hasContent, REASONING } from "./chunk.ts";

/** The server has given up. Clients take these reasons for a success. */
const BREAKS = ["abort", "error"];
const BUSY_STATUSES = [429, 503, 529];

/** Whether the server gave up on this chunk's answer, or on this whole completion. */
export function isAborted(value: JsonObject): boolean {
  return BREAKS.includes(chunkOf(value).finish ?? "");
}

export class Roles {
  /** The first chunk with an id, whether the client has had it or not. */
  firstChunk?: Json;
  /** The last usage that a chunk had. Some servers put it on every chunk, so it is only noted at the leg's end. */
  usage?: unknown;
  private anyContent = false;
  private anyCall = false;
  private hasEnded = false;
  /** Whether the finish reason has come, and neither more content nor `[DONE]` since. */
  private isWhole = false;

  /** `acts`: the server may be an agent's, which goes on working after a finish reason. */
  constructor(private readonly acts: boolean) {}

  of(data: string, name: string | undefined): Role | ErrorEvent {
    const value = parseObject(data);
    this.usage = value?.usage ?? this.usage;
    if (this.hasEnded) return this.afterEnding(data, this.isWhole ? value : undefined);
    if (isFilled(value?.error)) return { error: data, isLast: false };
    if (name === "error" || value?.object === "error")
      return { error: data, isLast: true, looksLikeSuccess: true };
    this.hasEnded = data.trim() === DONE;
    if (!value) return this.hasEnded ? "ending" : "unparsed";
    if (value.id) this.firstChunk ??= data;

    const choices = asArray(value.choices);
    if (choices.length > 1 || asObject(choices[0])?.index) return "odd";
    const chunk = chunkOf(value);
    if (BREAKS.includes(chunk.finish ?? "")) return { error: "{}", isLast: true, looksLikeSuccess: true };
    this.hasEnded = chunk.finish !== undefined;
    this.isWhole = this.hasEnded && !this.acts;
    if (!hasContent(chunk)) return this.hasEnded ? "ending" : this.anyContent ? "aside" : "envelope";
    this.anyContent = true;
    return { ...this.ofContent(chunk), endsAnswer: this.hasEnded };
  }

  /**
   * An overload takes nothing from an answer that is whole, so the client is not told of it. Any other error
   * may be a guardrail's verdict on the answer, and the client must get that.
   */
  private afterEnding(data: string, value: JsonObject | undefined): Role | ErrorEvent {
    this.isWhole = value !== undefined && !hasContent(chunkOf(value));
    if (!value || !isFilled(value.error)) return "aside";
    this.isWhole &&= BUSY_STATUSES.includes(retryableStatusOf(value) ?? 0);
    return this.isWhole ? { error: data, isLast: false } : "aside";
  }

  /** No chunk opens or closes an item, so all of one sort count as one item. */
  private ofContent({ calls, hasOther, text, delta }: Chunk): ItemEvent {
    if (calls.length > 0) {
      const tool = calls.find(({ name }) => name)?.name ?? (this.anyCall ? undefined : "a tool");
      this.anyCall = true;
      return { item: "call", of: "call", is: "detail", tool };
    }
    if (hasOther) return { item: "other", of: "other", is: "words" };
    if (text !== "") return { item: "text", of: "text", is: text.trim() ? "words" : "detail" };
    const hasWords = [...REASONING, "content"].some((key) => isFilled(delta[key]));
    return { item: "thought", of: "thought", is: hasWords ? "words" : "detail" };
  }
}
