/** Sends one request straight to a Responses upstream, and reads as much of the reply as is needed. */
import { asObject, asString, type JsonObject, parseObject } from "../../../core/json/value.ts";
import { type Connections, unreachable } from "../../../upstream/connections.ts";
import { eventsIn } from "../../events.ts";

export interface Target {
  upstream: Connections;
  credentials: Record<string, string>;
  /** Where a create goes. Every request repeats the query, for Azure's `api-version`. */
  path: string;
  query: URLSearchParams;
}

export interface Question {
  method: "GET" | "POST";
  /** What follows the target's path. */
  under?: string;
  query?: Record<string, string>;
  body?: JsonObject;
  /** Set for a stream, which is closed at the first event that is enough. */
  enough?(event: JsonObject): boolean;
}

export interface Exchange {
  /** Unset if the upstream never answered. */
  status?: number;
  body?: JsonObject;
  events: JsonObject[];
  failure?: string;
}

export async function exchange(target: Target, question: Question): Promise<Exchange> {
  const { method, under = "", body, enough } = question;
  const query = new URLSearchParams([...target.query, ...Object.entries(question.query ?? {})]);
  const seen: Exchange = { events: [] };
  try {
    const reply = await target.upstream.request({
      method,
      path: `${target.path}${under}${query.size > 0 ? `?${query}` : ""}`,
      headers: { ...target.credentials, ...(body && { "content-type": "application/json" }) },
      body: body && JSON.stringify(body),
    });
    seen.status = reply.statusCode;
    if (seen.status >= 300 || !enough) {
      seen.body = parseObject(await reply.body.text());
      if (seen.status >= 300) return { ...seen, failure: refusalIn(seen) };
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

/** The message is left out, since it can quote the prompt or the key. */
function refusalIn({ status, body }: Exchange): string {
  const error = asObject(body?.error);
  const param = asString(error?.param);
  const parts = [status, asString(error?.code) ?? asString(error?.type), param && `about \`${param}\``];
  return parts.filter(Boolean).join(", ");
}
