/**
 * The workspace around the agent: identity look-ups, and tokens for service principals.
 *
 * A token is `<user>` or `<user>.<anything>`, so `ada.1` and `ada.2` are one person. If what follows
 * the dot is `expires<ms since 1970>`, it stops working then. A token of the user `scoped` can call
 * the agent and cannot look up its own identity.
 */
import type { IncomingMessage, ServerResponse } from "node:http";

export function sendJson(response: ServerResponse, status: number, body: unknown): void {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

export function refuse(response: ServerResponse, status: number, code: string, message: string): void {
  sendJson(response, status, { error_code: code, message });
}

function tokenOf(request: IncomingMessage): string {
  return request.headers.authorization?.replace(/^Bearer\s+/i, "") ?? "";
}

/** Refuses a request whose token has expired, and then returns true. */
export function refuseExpired(request: IncomingMessage, response: ServerResponse): boolean {
  const expired = Number(/\.expires(\d+)/.exec(tokenOf(request))?.[1]) <= Date.now();
  if (expired) refuse(response, 403, "PERMISSION_DENIED", "Token is expired.");
  return expired;
}

export function whoAmI(request: IncomingMessage, response: ServerResponse): void {
  const [user] = tokenOf(request).split(".");
  if (!user || user === "scoped") refuse(response, 403, "PERMISSION_DENIED", "The token lacks this scope.");
  else sendJson(response, 200, { id: user });
}

export function issueToken(
  request: IncomingMessage,
  response: ServerResponse,
  form: string,
  life: number,
): void {
  const basic = Buffer.from(request.headers.authorization?.replace(/^Basic /, "") ?? "", "base64").toString();
  const [client, secret] = basic.split(":");
  const fields = new URLSearchParams(form);
  if (!client || !secret || secret === "wrong") sendJson(response, 401, { error: "invalid_client" });
  else if (fields.get("grant_type") !== "client_credentials" || fields.get("scope") !== "all-apis") {
    sendJson(response, 400, { error: "invalid_request" });
  } else {
    const token = `${client}.expires${Date.now() + life}`;
    sendJson(response, 200, { access_token: token, token_type: "Bearer", expires_in: life / 1000 });
  }
}
