import { member } from "../../core/json/text.ts";
import { type JsonObject, parseObject } from "../../core/json/value.ts";
import type { Awaited, Json } from "../../core/log/format.ts";
import { APPROVAL } from "../responses-format/events.ts";
import { sortOf } from "./stateless/roles.ts";

/** What a response with this output waits for its client to bring, if anything. */
export function awaitedAfter(output: Json[]): Awaited | undefined {
  const items = output
    .filter((item) => !['"message"', '"reasoning"'].includes(member(item, "type") ?? '"message"'))
    .map((item) => parseObject(item) ?? {});
  const isAnswer = ({ type }: JsonObject) => type === "mcp_call" || String(type).endsWith("_output");
  const answered = new Set(items.filter(isAnswer).map((item) => item.approval_request_id ?? item.call_id));
  const calls = items.filter((item) => sortOf(item) === "call" && !answered.has(item.call_id ?? item.id));
  if (calls.length === 0) return undefined;
  return calls.some(({ type }) => type === APPROVAL) ? "approval" : "tool";
}
