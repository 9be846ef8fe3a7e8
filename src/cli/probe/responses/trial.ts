/** Creates one background response, disconnects in mid-text, and then polls it, streams it again and cancels it. */
import { asNumber, asObject, asString, type JsonObject } from "../../../core/json/value.ts";
import { TEXT_DELTA } from "../../../protocols/responses-format/events.ts";
import type { Connections } from "../../../upstream/connections.ts";
import { type Exchange, exchange, type ProbeRequest } from "../exchange.ts";
import { describeRefusal } from "../openai.ts";

export interface Target {
  upstream: Connections;
  headers: Record<string, string>;
  /** Where a create goes. Every request repeats the query, for Azure's `api-version`. */
  path: string;
  query: URLSearchParams;
}

/** A request is missing if an earlier one did not give what it needs. */
export interface Trial {
  create: Exchange;
  poll?: Exchange;
  again?: Exchange & { cursor: number };
  cancel?: Exchange;
}

export const numberOf = (event: JsonObject | undefined) => asNumber(event?.sequence_number);

const idIn = (event: JsonObject) => asString(asObject(event.response)?.id) ?? asString(event.response_id);

/** Some servers treat a cursor of 0 specially, so the stream is read until a later cursor can be tried. */
const isMidText = (event: JsonObject) => event.type === TEXT_DELTA && (numberOf(event) ?? 2) >= 2;

export async function runTrial(
  { upstream, headers, path, query }: Target,
  model: string,
  input: string,
): Promise<Trial> {
  function send(
    method: "GET" | "POST",
    subpath: string,
    rest: Pick<ProbeRequest, "body" | "enough"> = {},
    params = {},
  ) {
    const search = new URLSearchParams([...query, ...new URLSearchParams(params)]);
    const url = `${path}${subpath}${search.size > 0 ? `?${search}` : ""}`;
    return exchange(upstream, { method, path: url, headers, describeRefusal, ...rest });
  }

  const body = { model, input: [{ role: "user", content: input }], background: true, stream: true };
  const create = await send("POST", "", { body, enough: isMidText });
  const id = create.events.map(idIn).find(Boolean);
  if (!id) return { create };

  const byId = `/${encodeURIComponent(id)}`;
  const trial: Trial = { create, poll: await send("GET", byId) };
  // The event after this cursor exists already, so there is nothing to wait for.
  const cursor = create.events.flatMap((event) => numberOf(event) ?? []).at(-2);
  if (cursor !== undefined) {
    const params = { stream: "true", starting_after: String(cursor) };
    trial.again = { ...(await send("GET", byId, { enough: () => true }, params)), cursor };
  }
  trial.cancel = await send("POST", `${byId}/cancel`);
  return trial;
}
