/** What each of a leg's events is, as far as holding goes. */
import { asObject, asString, type JsonObject } from "../../../core/json/value.ts";
import { DONE } from "../../../core/sse/frames.ts";
import type { ItemEvent, Role } from "../../mending/hold.ts";
import type { ErrorEvent } from "../../mending/relay-legs.ts";
import {
  ITEM_ADDED,
  ITEM_DONE,
  isOpening,
  isTerminal,
  typeOfItem,
  type UpstreamEvent,
} from "../../responses-format/events.ts";
import { isAction, type Request } from "../request.ts";

const CLIENTS_CALL =
  /^((function|custom_tool|computer|local_shell|shell|apply_patch)_call|mcp_approval_request)$/;

export function sortOf(item: JsonObject): ItemEvent["of"] {
  const type = typeOfItem(item);
  if (type === "message") return "text";
  if (type === "reasoning") return "thought";
  if (CLIENTS_CALL.test(type) || item.execution === "client") return "call";
  return /_call$|^mcp_list_tools$|^tool_search_output$/.test(type) ? "result" : "other";
}

/** How an event names its item. Some servers give no index. */
export function keyOf({ value }: UpstreamEvent): unknown {
  return value.output_index ?? value.item_id ?? asObject(value.item)?.id;
}

export class Roles {
  private readonly open = new Map<unknown, ItemEvent["of"]>();
  private anyItem = false;
  private hasEnded = false;

  constructor(private readonly request: Request) {}

  of(event: UpstreamEvent): Role | ErrorEvent {
    const { type, value, data, name } = event;
    if (this.hasEnded) return "aside";
    if (type === "response.failed") return { error: JSON.stringify(value.response ?? {}), isLast: true };
    if (value.type === "error" || name === "error" || (!type && value.error))
      return { error: data, isLast: false };
    // With no terminal event, `[DONE]` is the only ending that some servers have.
    this.hasEnded = isTerminal(type) || (data.trim() === DONE && this.anyItem && this.open.size === 0);
    if (this.hasEnded) return "ending";
    if (event.unparsed) return "unparsed";
    // An envelope never waits, so it would overtake whatever is held.
    if (isOpening(type)) return this.anyItem ? "odd" : "envelope";
    return keyOf(event) === undefined && !value.item ? "aside" : this.ofItem(event);
  }

  private ofItem(event: UpstreamEvent): Role {
    const { type = "", value } = event;
    const key = keyOf(event);
    const item = type === ITEM_ADDED || type === ITEM_DONE ? asObject(value.item) : undefined;
    const wasOpen = this.open.has(key);
    const of = this.open.get(key) ?? (item && this.sortOf(item));
    if (!of || (wasOpen && type === ITEM_ADDED)) return "odd";
    if (!item) {
      if (type.endsWith(".done")) return { item: key, of, is: of === "thought" ? "detail" : "closing" };
      return { item: key, of, is: asString(value.delta)?.trim() ? "words" : "detail" };
    }
    this.anyItem = true;
    if (type === ITEM_ADDED) this.open.set(key, of);
    else this.open.delete(key);
    const itemType = typeOfItem(item);
    // An item of an unknown type may be a server's call too.
    const isCall = of === "call" || itemType.endsWith("_call") || isAction(itemType);
    const tool = isCall && !wasOpen ? (asString(item.name) ?? itemType) : undefined;
    return { item: key, of, is: type === ITEM_ADDED ? "opening" : "closed", tool };
  }

  /** A shell's call need not say who runs it, so the request must. */
  private sortOf(item: JsonObject): ItemEvent["of"] {
    return item.type === "shell_call" && this.request.hasHostedShell ? "server_call" : sortOf(item);
  }
}
