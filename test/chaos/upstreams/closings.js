/** When a request's connection closed. The simulators show their hooks only its headers. */
import { subscribe } from "node:diagnostics_channel";

const responses = new WeakMap();

subscribe("http.server.request.start", ({ request, response }) => responses.set(request.headers, response));

export function noteClosing({ headers }, entry) {
  const response = responses.get(headers);
  const note = () => Object.assign(entry, { closedAt: Date.now() });
  if (response.destroyed) note();
  else response.once("close", note);
}
