/** Who may use the operator page and its API. */
import type { MiddlewareHandler } from "hono";
import { bearerOf, isOneOf } from "../../upstream/secrets.ts";

const LOOPBACK = /^(localhost|127(\.\d{1,3}){3}|\[?::1\]?)$/i;

export function guard(host: string, tokens: string[] | undefined): MiddlewareHandler {
  const onLoopback = LOOPBACK.test(host);
  return async (c, next) => {
    const url = new URL(c.req.url);
    const origin = c.req.header("origin");
    // Any web page can make a browser call this port, and by DNS rebinding even read the answer.
    if (origin !== undefined && URL.parse(origin)?.host !== url.host) return c.text("Foreign Origin.", 403);
    if (onLoopback && !LOOPBACK.test(url.hostname)) return c.text("Foreign Host.", 403);
    if (!tokens) {
      return onLoopback
        ? next()
        : c.text("Off loopback, the operator page needs ADMIN_TOKEN to be set.", 403);
    }
    if (isOneOf(tokenIn(c.req.header("authorization")), tokens)) return next();
    // Basic, so that a browser asks for the token by itself and the page need never hold it.
    return c.text("Give ADMIN_TOKEN as the password, or as a bearer token.", 401, {
      "www-authenticate": 'Basic realm="Throughline"',
    });
  };
}

function tokenIn(authorization: string | undefined): string {
  const basic = /^basic\s+(.+)$/i.exec(authorization ?? "")?.[1];
  if (!basic) return bearerOf(authorization) ?? "";
  const userAndPassword = Buffer.from(basic, "base64").toString();
  return userAndPassword.replace(/^[^:]*:/, "");
}
