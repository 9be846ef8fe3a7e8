/** What each of a leg's chunks is, as far as holding goes. */
import { asArray, asObject, isFilled, parseObject } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";
import { DONE } from "../../core/sse/frames.ts";
import type { ItemEvent, Role } from "../mending/hold.ts";
import type { ErrorEvent } from "../mending/relay-legs.ts";
import { type Chunk, chunkOf, hasContent, REASONING } from "./chunk.ts";

/** The server has given up. Clients take these reasons for a success. */
const BREAKS = ["abort", "error"];

export class Roles {
  /** The first chunk with an id, whether the client has had it or not. */
  firstChunk?: Json;
  private anyContent = false;
  private anyCall = false;
  private hasEnded = false;

  of(data: string, name: string | undefined): Role | ErrorEvent {
    if (this.hasEnded) return "aside";
    const value = parseObject(data);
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
    if (!hasContent(chunk)) return this.hasEnded ? "ending" : this.anyContent ? "aside" : "envelope";
    this.anyContent = true;
    return { ...this.ofContent(chunk), endsAnswer: this.hasEnded };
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
