/** The pages of `GET …/responses/{id}/input_items`. */
import { GatewayError } from "../../../core/errors.ts";
import { lengthOf } from "../../../core/json/slices.ts";
import { member, objectText, patch, rawArray, stringIn } from "../../../core/json/text.ts";
import type { Json } from "../../../core/log/format.ts";
import type { InputList } from "../../../core/log/view.ts";
import { freeId, strictItem } from "./strict.ts";

const MOST = 100;
/** What an item's id and its places in the lists take, besides its text. */
const ITEM_BYTES = 200;

export function inputList(input: Json[], runId: string): InputList {
  // A page's last id is the next page's cursor, so each item needs an id of its own.
  const indexes = new Map<string, number>();
  for (const [index, item] of input.entries()) {
    indexes.set(freeId(stringIn(member(item, "id")), index, runId, indexes), index);
  }
  const ids = [...indexes.keys()];

  function page(query: URLSearchParams): Json {
    const { limit, order, after, before } = pagingIn(query);
    // Turns an index in the input into a position in the order that was asked for, and back.
    const inOrder = (index: number) => (order === "asc" ? index : input.length - 1 - index);
    const positionOf = (name: string, id: string) => {
      const index = indexes.get(id);
      if (index === undefined) throw invalid(name, "the id of one of the input's items");
      return inOrder(index);
    };
    const from = after ? positionOf("after", after) + 1 : 0;
    const to = before ? positionOf("before", before) : input.length;
    const end = Math.max(from, Math.min(to, from + limit));
    const shown = Array.from({ length: end - from }, (_, n) => inOrder(from + n));
    const data = rawArray(shown.map((index) => strictItem(withParts(input[index] as Json), ids[index])));
    const shownIds = shown.map((index) => ids[index]);
    const [first_id, last_id] = [shownIds[0] ?? null, shownIds.at(-1) ?? null];
    return objectText({ object: "list", data, first_id, last_id, has_more: end < to });
  }

  return { bytes: 2 * lengthOf(input) + ITEM_BYTES * input.length, page };
}

function pagingIn(query: URLSearchParams) {
  const asked = (name: string) => query.get(name)?.trim() || undefined;
  const limit = Number(asked("limit") ?? 20);
  const order = asked("order")?.toLowerCase() ?? "desc";
  if (!Number.isInteger(limit) || limit < 1 || limit > MOST)
    throw invalid("limit", `a number from 1 to ${MOST}`);
  if (order !== "asc" && order !== "desc") throw invalid("order", "asc or desc");
  return { limit, order, after: asked("after"), before: asked("before") };
}

function withParts(item: Json): Json {
  const text = stringIn(member(item, "content"));
  const isInput = text !== undefined && stringIn(member(item, "role")) !== "assistant";
  return isInput ? patch(item, { content: [{ type: "input_text", text }] }) : item;
}

function invalid(param: string, expected: string): GatewayError {
  return new GatewayError({ code: "invalid_request", message: `${param} must be ${expected}.`, param });
}
