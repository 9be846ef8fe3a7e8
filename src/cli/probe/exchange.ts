/** Sends one request straight to the upstream, and reads as much of the reply as is needed. */
import { type JsonObject, parseObject } from "../../core/json/value.ts";
import { type Connections, unreachable } from "../../upstream/connections.ts";
import { eventsIn } from "../events.ts";

export interface ProbeRequest {
  method: "GET" | "POST";
  path: string;
  headers: Record<string, string>;
  body?: JsonObject;
  /** Set for a stream. Once this returns true the connection is closed, so that no more is paid for. */
  enough?(event: JsonObject): boolean;
  /** Words the failure for a status of 300 or more. */
  describeRefusal(refused: Exchange): string;
}

export interface Exchange {
  /** Unset if the upstream never answered. */
  status?: number;
  body?: JsonObject;
  events: JsonObject[];
  failure?: string;
}

export async function exchange(upstream: Connections, request: ProbeRequest): Promise<Exchange> {
  const { method, path, headers, body, enough, describeRefusal } = request;
  const seen: Exchange = { events: [] };
  try {
    const reply = await upstream.request({
      method,
      path,
      headers: { ...headers, ...(body && { "content-type": "application/json" }) },
      body: body && JSON.stringify(body),
    });
    seen.status = reply.statusCode;
    if (seen.status >= 300 || !enough) {
      seen.body = parseObject(await reply.body.text());
      if (seen.status >= 300) return { ...seen, failure: describeRefusal(seen) };
      return seen.body ? seen : { ...seen, failure: "its reply was no JSON object" };
    }
    for await (const event of eventsIn(reply.body)) {
      seen.events.push(event);
      if (enough(event)) break;
    }
  } catch (error) {
    return { ...seen, failure: seen.status ? "its reply broke off" : unreachable(error).message };
  }
  return seen.events.length > 0 ? seen : { ...seen, failure: "its reply had no events" };
}
