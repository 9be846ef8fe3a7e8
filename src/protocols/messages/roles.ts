/** What each of a leg's events is, as far as holding goes. */
import { asObject, asString, type JsonObject, parseObject } from "../../core/json/value.ts";
import type { ItemEvent, Role } from "../mending/hold.ts";
import { isThought } from "./blocks.ts";
import {
  BLOCK_DELTA,
  BLOCK_START,
  BLOCK_STOP,
  MESSAGE_DELTA,
  MESSAGE_START,
  MESSAGE_STOP,
} from "./events.ts";

export class Roles {
  private readonly open = new Map<unknown, ItemEvent["of"]>();
  private hasStarted = false;

  of(data: string, name: string | undefined): Role {
    const event = parseObject(data);
    const type = asString(event?.type) ?? name;
    if (type === "ping") return "envelope";
    if (name === "error" || type === "error") return event || !data.startsWith("{") ? "envelope" : "unparsed";
    if (!event) return "unparsed";
    if (type === MESSAGE_DELTA || type === MESSAGE_STOP) return "ending";
    if (type === MESSAGE_START) {
      const isFirst = !this.hasStarted;
      this.hasStarted = true;
      return isFirst ? "envelope" : "aside";
    }
    if (type !== BLOCK_START && type !== BLOCK_DELTA && type !== BLOCK_STOP) return "aside";
    return this.hasStarted ? this.ofBlock(type, event) : "odd";
  }

  private ofBlock(type: string, { index: item, content_block, delta }: JsonObject): Role {
    const known = this.open.get(item);
    if (type === BLOCK_START) {
      const block = asObject(content_block);
      if (known || !block) return "odd";
      const of = sortOf(block);
      this.open.set(item, of);
      const tool = of === "call" || of === "server_call" ? (asString(block.name) ?? "") : undefined;
      return { item, of, is: hasWords(block) ? "words" : "opening", tool };
    }
    if (!known) return "odd";
    if (type === BLOCK_DELTA) return { item, of: known, is: hasWords(asObject(delta)) ? "words" : "detail" };
    this.open.delete(item);
    return { item, of: known, is: "closed" };
  }
}

function sortOf(block: JsonObject): ItemEvent["of"] {
  const type = asString(block.type) ?? "";
  if (type === "text") return "text";
  if (isThought(type)) return "thought";
  if (type.endsWith("tool_use")) return type === "tool_use" ? "call" : "server_call";
  return "tool_use_id" in block ? "result" : "other";
}

function hasWords({ text, thinking }: JsonObject = {}): boolean {
  return Boolean(asString(text ?? thinking)?.trim());
}
