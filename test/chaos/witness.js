/** Loaded into each replica, to tell what neither end can see: who sent a leg and when, and how a request was met. */
import { subscribe } from "node:diagnostics_channel";
import { appendFileSync } from "node:fs";

const { REPLICA_NAME, WITNESS_FILE } = process.env;

subscribe("undici:request:create", ({ request }) =>
  request.addHeader("x-replica", REPLICA_NAME).addHeader("x-made-at", String(Date.now())),
);

// The headers of a reply that is cut off never arrive, and a killed process loses its last log lines.
subscribe("http.server.request.start", ({ request, response }) => {
  const { "x-turn": turn, "x-request-id": id } = request.headers;
  if (!turn || !WITNESS_FILE) return;
  const note = (what) =>
    appendFileSync(
      WITNESS_FILE,
      `${JSON.stringify({ at: Date.now(), from: REPLICA_NAME, turn, request: id, ...what })}\n`,
    );
  const { setHeader, writeHead } = response;
  response.setHeader = (name, value) => {
    if (name === "x-throughline-response-id") {
      queueMicrotask(() =>
        note({ run: value, durable: response.getHeader("x-throughline-durable") !== "false" }),
      );
    }
    return setHeader.call(response, name, value);
  };
  response.writeHead = (status, ...rest) => {
    if (status === 503) note({ turnedAway: true });
    return writeHead.call(response, status, ...rest);
  };
});
