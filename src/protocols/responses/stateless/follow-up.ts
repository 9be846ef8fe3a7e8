/** A follow-up is the client's own request, with the answer so far added to its input. */
import { listed, member, objectText, patch, Raw, stringIn } from "../../../core/json/text.ts";
import type { Json } from "../../../core/log/format.ts";
import type { Output } from "../../../core/log/output.ts";
import type { RunState } from "../../../core/log/state.ts";
import type { Seam } from "../../mending/seam.ts";
import { itemSoFar } from "../../responses-format/events.ts";
import type { Request } from "../request.ts";

/** The API refuses a lower limit. */
const FEWEST_TOKENS = 16;

/** The items as the client has them. Those that are still open are given this status. */
export function itemsOf(output: Output, status: string): Json[] {
  const open = [...output.open.values()].map((item): [number, Json] => [
    item.index,
    itemSoFar(item, output.textsOf(item.index), status),
  ]);
  return output.history(open);
}

export function followUp(request: Request, { output, deltas }: RunState, seam: Seam | undefined): Buffer {
  return output.count === 0
    ? request.bytes
    : requestAfter(request, itemsOf(output, "completed"), deltas, seam);
}

/** The request that goes on from these items, which took so many deltas to write. */
export function requestAfter(
  request: Request,
  items: Json[],
  deltas: number,
  seam: Seam | undefined,
): Buffer {
  const hidden = seam ? [objectText({ role: "user", content: seam.request })] : [];
  const input = listed([...ownInput(request), ...asInput(items), ...hidden]);
  const limit = Number(request.member("max_output_tokens"));
  // Each delta used at least one token.
  const left = Math.min(limit, Math.max(limit - deltas + (seam?.tokens ?? 0), FEWEST_TOKENS));
  return request.with({ input: `[${input}]`, ...(limit > 0 && { max_output_tokens: String(left) }) });
}

function ownInput(request: Request): Json[] {
  const input = request.member("input") ?? "";
  if (input.startsWith('"')) return [objectText({ role: "user", content: new Raw(input) })];
  return input.startsWith("[") ? [input.slice(1, -1).trim()].filter(Boolean) : [];
}

/**
 * The upstream has stored nothing, so it refuses reasoning that comes without its encrypted content. Without
 * that reasoning it may refuse the ids of the items that followed it.
 */
function asInput(items: Json[]): Json[] {
  const isLost = (item: Json) =>
    member(item, "type") === '"reasoning"' && !stringIn(member(item, "encrypted_content"));
  if (!items.some(isLost)) return items;
  const isMessage = (item: Json) => member(item, "type") === '"message"';
  return items
    .filter((item) => !isLost(item))
    .map((item) => (isMessage(item) ? patch(item, { id: undefined }) : item));
}
