/** CORS for the replies that the gateway writes itself. One that is passed through has the upstream's own, unless in service mode. */
import type { IncomingMessage } from "node:http";
import { unreachable } from "../../upstream/connections.ts";
import type { Exchange } from "./pass-through.ts";
import { storedRoute } from "./stored.ts";

type Asking = Pick<Exchange, "request" | "response" | "upstream" | "path">;

export function isPreflight({ method, headers }: IncomingMessage): boolean {
  return method === "OPTIONS" && Boolean(headers.origin && headers["access-control-request-method"]);
}

export async function servePreflight(asking: Asking, query: string): Promise<void> {
  const { request, response, upstream, path } = asking;
  const { origin = "", "access-control-request-method": method = "", ...rest } = request.headers;
  const preflight = { origin, method, path: path + query, headers: rest["access-control-request-headers"] };
  const { status, headers } = await upstream.cors
    .ask({ ...preflight, isOwn: storedRoute(path) !== undefined })
    .catch((error) => Promise.reject(unreachable(error)));
  response.writeHead(status, headers).end();
}

export async function allowOrigin({ request, response, upstream, path }: Asking): Promise<void> {
  const { method = "GET", headers } = request;
  if (!headers.origin || isPreflight(request)) return;
  const preflight = { origin: headers.origin, method, path, isOwn: storedRoute(path) !== undefined };
  const allowed = await upstream.cors.headersForReply(preflight);
  for (const [name, value] of Object.entries(allowed)) response.setHeader(name, value);
}
