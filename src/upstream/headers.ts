import type { IncomingHttpHeaders } from "node:http";
import type { HeaderMap } from "../core/log/format.ts";

/** RFC 9110, 7.6.1, and those that the next connection sets for itself. */
const HOP_BY_HOP = new Set([
  "connection",
  "keep-alive",
  "proxy-authenticate",
  "proxy-authorization",
  "proxy-connection",
  "te",
  "trailer",
  "transfer-encoding",
  "upgrade",
  "host",
  "expect",
]);

const EXPOSED = "access-control-expose-headers";

export const UNPROTECTED = "x-throughline-unprotected";

const OWN_HEADERS = `x-throughline-response-id, x-throughline-durable, ${UNPROTECTED}, x-should-retry, retry-after`;

export const API_KEYS = ["api-key", "x-api-key"];
const CREDENTIALS = ["authorization", "x-forwarded-access-token", ...API_KEYS];

/** Headers that describe one body, and are wrong for any other. */
const ABOUT_ONE_BODY = [
  "content-length",
  "content-type",
  "content-encoding",
  "content-md5",
  "content-digest",
  "digest",
  "etag",
];

/** An idempotency key would make the second leg a replay of the first. */
const NOT_FOR_LEGS = [...CREDENTIALS, ...ABOUT_ONE_BODY, "idempotency-key"];
const NOT_FOR_REPLIES = [...ABOUT_ONE_BODY, "date"];

export function withoutHopByHop(
  headers: IncomingHttpHeaders | HeaderMap,
  alsoDrop: string[] = [],
): HeaderMap {
  const named = String(headers.connection ?? "")
    .toLowerCase()
    .match(/[^\s,]+/g);
  const kept: HeaderMap = {};
  for (const name of Object.keys(headers)) {
    const value = headers[name];
    if (value !== undefined && !HOP_BY_HOP.has(name) && !named?.includes(name) && !alsoDrop.includes(name))
      kept[name] = value;
  }
  return kept;
}

/** Drops the hop-by-hop headers and the gateway's own, in either direction. */
export function endToEnd(headers: IncomingHttpHeaders | HeaderMap, alsoDrop: string[] = []): HeaderMap {
  const kept = withoutHopByHop(headers, alsoDrop);
  for (const name in kept) if (name.startsWith("x-throughline-")) delete kept[name];
  return kept;
}

/** A client's headers for the upstream. The credential is added apart from them. */
export function forwardedHeaders(headers: IncomingHttpHeaders): HeaderMap {
  return endToEnd(headers, CREDENTIALS);
}

/** A client's headers for every leg of a run. */
export function legHeaders(headers: IncomingHttpHeaders): HeaderMap {
  return Object.assign(endToEnd(headers, NOT_FOR_LEGS), {
    "content-type": "application/json",
    accept: "text/event-stream, application/json",
    "accept-encoding": "identity",
  });
}

/** The first leg's response headers that still hold for the run's own reply. */
export function replyHeaders(headers: HeaderMap): HeaderMap {
  return exposingOwnHeaders(endToEnd(headers, NOT_FOR_REPLIES));
}

/** A page that may read a reply may also read what the gateway has added to it. */
export function exposingOwnHeaders(headers: HeaderMap, own = OWN_HEADERS): HeaderMap {
  if (!headers["access-control-allow-origin"]) return headers;
  const exposed = [headers[EXPOSED] ?? [], own];
  return { ...headers, [EXPOSED]: exposed.flat().join(", ") };
}

export function credentialHeaders(headers: IncomingHttpHeaders): Record<string, string> {
  const credential: Record<string, string> = {};
  for (const name of CREDENTIALS) if (headers[name]) credential[name] = String(headers[name]);
  return credential;
}

/** For a host that serves many Databricks workspaces. */
export function workspaceHeaders(id: string | undefined): HeaderMap {
  return id === undefined ? {} : { "x-databricks-org-id": id };
}

const REQUEST_IDS = ["request-id", "x-request-id", "x-databricks-request-id", "apim-request-id"];

/** The id under which the upstream's vendor knows a request. */
export function requestIdIn(headers: HeaderMap): string | undefined {
  return requestIdsIn(headers)[0];
}

/** A reply may have several, such as a vendor's own and that of the cloud which hosts the model. */
export function requestIdsIn(headers: HeaderMap): string[] {
  return REQUEST_IDS.flatMap((name) => headers[name]?.toString() || []);
}

/** An AWS signature covers the host and the body, so the upstream would refuse any follow-up. */
export function isSigned({ authorization = "" }: IncomingHttpHeaders, query: string): boolean {
  return /^\s*AWS4-/i.test(authorization) || /[?&]X-Amz-Signature=/i.test(query);
}
