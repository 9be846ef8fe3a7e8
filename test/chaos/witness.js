/** Loaded into each replica, to tell what neither end can see: who sent a leg and when, and which run a request was given. */
import { subscribe } from "node:diagnostics_channel";
import { appendFileSync } from "node:fs";

const { REPLICA_NAME, WITNESS_FILE } = process.env;

subscribe("undici:request:create", ({ request }) =>
  request.addHeader("x-replica", REPLICA_NAME).addHeader("x-made-at", String(Date.now())),
);

// The headers of a reply that is cut off never arrive, and a killed process loses its last log lines.
subscribe("http.server.request.start", ({ request, response }) => {
  const turn = request.headers["x-turn"];
  if (!turn || !WITNESS_FILE) return;
  const { setHeader } = response;
  response.setHeader = (name, value) => {
    if (name === "x-throughline-response-id") {
      queueMicrotask(() => {
        const durable = response.getHeader("x-throughline-durable") !== "false";
        const given = { at: Date.now(), from: REPLICA_NAME, turn, run: value, durable };
        appendFileSync(WITNESS_FILE, `${JSON.stringify(given)}\n`);
      });
    }
    return setHeader.call(response, name, value);
  };
});
