/** Creates one background response, leaves it in mid-text, and then polls it, streams it again and cancels it. */
import { asNumber, asObject, asString, type JsonObject } from "../../../core/json/value.ts";
import { TEXT_DELTA } from "../../../protocols/responses-format/events.ts";
import { type Exchange, exchange, type Target } from "./exchange.ts";

/** A request is missing if an earlier one did not give what it needs. */
export interface Trial {
  create: Exchange;
  poll?: Exchange;
  again?: Exchange & { cursor: number };
  cancel?: Exchange;
}

export const numberOf = (event: JsonObject | undefined) => asNumber(event?.sequence_number);

const idIn = (event: JsonObject) => asString(asObject(event.response)?.id) ?? asString(event.response_id);

/** Some servers treat a cursor of 0 apart, so the stream is followed until a later one can be tried. */
const isMidText = (event: JsonObject) => event.type === TEXT_DELTA && (numberOf(event) ?? 2) >= 2;

export async function runTrial(target: Target, model: string, input: string): Promise<Trial> {
  const body = { model, input: [{ role: "user", content: input }], background: true, stream: true };
  const create = await exchange(target, { method: "POST", body, enough: isMidText });
  const id = create.events.map(idIn).find(Boolean);
  if (!id) return { create };

  const under = `/${encodeURIComponent(id)}`;
  const trial: Trial = { create, poll: await exchange(target, { method: "GET", under }) };
  // The event after this cursor exists already, so there is nothing to wait for.
  const cursor = create.events.flatMap((event) => numberOf(event) ?? []).at(-2);
  if (cursor !== undefined) {
    const query = { stream: "true", starting_after: String(cursor) };
    trial.again = {
      ...(await exchange(target, { method: "GET", under, query, enough: () => true })),
      cursor,
    };
  }
  trial.cancel = await exchange(target, { method: "POST", under: `${under}/cancel` });
  return trial;
}
