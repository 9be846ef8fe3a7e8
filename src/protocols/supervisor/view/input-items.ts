/** A page of `GET …/responses/{id}/input_items`. */
import { GatewayError } from "../../../core/errors.ts";
import { member, objectText, patch, rawArray, stringIn } from "../../../core/json/text.ts";
import type { Json } from "../../../core/log/format.ts";
import { strictOutput } from "./strict.ts";

const MOST = 100;

export function inputItems(input: Json[], runId: string, query: URLSearchParams): Json {
  const asked = (name: string) => query.get(name)?.trim() || undefined;
  const limit = Number(asked("limit") ?? 20);
  const order = asked("order")?.toLowerCase() ?? "desc";
  if (!Number.isInteger(limit) || limit < 1 || limit > MOST)
    throw invalid("limit", `a number from 1 to ${MOST}`);
  if (order !== "asc" && order !== "desc") throw invalid("order", "asc or desc");

  // A page's last id is the next one's cursor, so each item needs one of its own.
  const items = strictOutput(input.map(withParts), runId, false);
  if (order === "desc") items.reverse();
  const ids = items.map((item) => stringIn(member(item, "id")));
  const positionOf = (name: string) => {
    const id = asked(name);
    if (id !== undefined && !ids.includes(id)) throw invalid(name, "the id of one of the input's items");
    return id === undefined ? undefined : ids.indexOf(id);
  };
  const [from, to] = [(positionOf("after") ?? -1) + 1, positionOf("before") ?? items.length];
  const end = Math.max(from, Math.min(to, from + limit));
  const page = ids.slice(from, end);
  const data = rawArray(items.slice(from, end));
  const [first_id, last_id] = [page[0] ?? null, page.at(-1) ?? null];
  return objectText({ object: "list", data, first_id, last_id, has_more: end < to });
}

function withParts(item: Json): Json {
  const text = stringIn(member(item, "content"));
  const isInput = text !== undefined && stringIn(member(item, "role")) !== "assistant";
  return isInput ? patch(item, { content: [{ type: "input_text", text }] }) : item;
}

function invalid(param: string, expected: string): GatewayError {
  return new GatewayError({ code: "invalid_request", message: `${param} must be ${expected}.`, param });
}
