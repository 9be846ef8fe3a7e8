/** An item id that the gateway makes holds the run's id and the item's index, so it needs no look-up table. */
import { hexOf, runId } from "../../core/run/id.ts";

const PREFIXES = new Map([
  ["message", "msg"],
  ["reasoning", "rs"],
  ["function_call", "fc"],
  ["mcp_call", "mcp"],
  ["mcp_approval_request", "mcpr"],
]);

/** In base64, since OpenAI and those who copy it refuse an id of more than 64 characters. */
const ITEM_ID = /^[a-z]+_tl([\w-]{38})_(\d{1,9})$/;

export function itemId(run: string, item: number, type: string): string {
  return `${PREFIXES.get(type) ?? "item"}_tl${Buffer.from(hexOf(run), "hex").toString("base64url")}_${item}`;
}

export function readItemId(id: unknown): { run: string; item: number } | undefined {
  const [, run, item] = (typeof id === "string" && ITEM_ID.exec(id)) || [];
  return run === undefined
    ? undefined
    : { run: runId("", Buffer.from(run, "base64url").toString("hex")), item: Number(item) };
}
