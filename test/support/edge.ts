/** An edge in this process, and a network between it and its pool that can be cut at any byte. */
import { onTestFinished } from "vitest";
import { loadConfig } from "../../src/config/config.ts";
import { startEdge } from "../../src/server/edge/edge.ts";
import { createLogger } from "../../src/telemetry/log.ts";
import { clientOf } from "./client.ts";
import { portOf, relay } from "./fleet.ts";

export async function edgeTo({ url }, env = {}) {
  const logs = [];
  const settings = { UPSTREAM_KIND: "throughline", UPSTREAM_URL: url, PORT: "0", THROUGHLINE_DRAIN: "0s" };
  const log = createLogger("debug", { write: (line) => logs.push(JSON.parse(line)) });
  const started = await startEdge(loadConfig({ ...settings, ...env }), log);
  let stopping;
  const stop = () => {
    stopping ??= started.stop();
    return stopping;
  };
  onTestFinished(stop);
  return { ...started, ...clientOf(started.url), logs, stop };
}

/**
 * A balancer over `replicas`, which may change. `cutAfter` breaks a connection once that many more bytes
 * have come down from the pool, and `away` breaks all at once.
 */
export async function balancer(replicas) {
  const state = { cutAfter: Infinity, away: false, cuts: 0, carried: 0 };
  const network = await relay(
    () => replicas.map(portOf),
    (chunk, direction, client) => {
      if (state.away) client.destroy();
      if (state.away || direction === "up") return !state.away;
      if (client.writableEnded) return false;
      state.carried += chunk.length;
      state.cutAfter -= chunk.length;
      if (state.cutAfter >= 0) return true;
      client.end(chunk.subarray(0, state.cutAfter), () => client.destroy());
      Object.assign(state, { cutAfter: Infinity, cuts: state.cuts + 1, away: state.leavesAfterCut });
      return false;
    },
  );
  return Object.assign(state, network);
}
