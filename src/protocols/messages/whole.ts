/** What came whole, as the events in which it would have been streamed. */
import { elements, member, objectText, patch, Raw, stringIn } from "../../core/json/text.ts";
import type { Json } from "../../core/log/format.ts";
import {
  BLOCK_DELTA,
  BLOCK_START,
  BLOCK_STOP,
  MESSAGE_DELTA,
  MESSAGE_START,
  MESSAGE_STOP,
} from "./events.ts";

const STOP_FIELDS = ["stop_reason", "stop_sequence", "stop_details"];

/** For a client that does not stream, the blocks stay whole in the start. */
export function eventsOfMessage(message: Json, streams: boolean): Json[] {
  const field = (name: string) => raw(member(message, name));
  const stop = Object.fromEntries(STOP_FIELDS.map((name) => [name, field(name)]));
  return [
    objectText({
      type: MESSAGE_START,
      message: raw(patch(message, { ...(streams && { content: [] }), stop_reason: null })),
    }),
    ...(streams ? elements(member(message, "content")).flatMap(eventsOfBlock) : []),
    objectText({
      type: MESSAGE_DELTA,
      delta: raw(objectText(stop)),
      usage: field("usage") ?? {},
      context_management: field("context_management"),
    }),
    objectText({ type: MESSAGE_STOP }),
  ];
}

/** Clients show only the text that deltas bring. */
export function eventsOfBlock(block: Json, index: number): Json[] {
  const type = stringIn(member(block, "type")) ?? "";
  const text = type === "text" || type === "thinking" ? member(block, type) : undefined;
  const input = member(block, "input");
  const deltas = [
    ...(text ? [{ type: `${type}_delta`, [type]: raw(text) }] : []),
    ...(input ? [{ type: "input_json_delta", partial_json: input }] : []),
    ...(type === "thinking" ? [{ type: "signature_delta", signature: raw(member(block, "signature")) }] : []),
  ];
  const emptied = patch(block, { ...(text && { [type]: "" }), ...(input && { input: {} }) });
  return [
    objectText({ type: BLOCK_START, index, content_block: raw(emptied) }),
    ...deltas.map((delta) => objectText({ type: BLOCK_DELTA, index, delta: raw(objectText(delta)) })),
    objectText({ type: BLOCK_STOP, index }),
  ];
}

function raw(json: Json | undefined): Raw | undefined {
  return json === undefined ? undefined : new Raw(json);
}
