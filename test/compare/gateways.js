/** Starts the gateways for a list of cells. */
import { startServer } from "../support/children.js";
import { FALLBACK_MODEL, MODEL } from "./tasks.js";

/** The defaults, in seconds, of the settings that decide how the gateway meets a stall. */
const CLOCKS = { IDLE_TIMEOUT: 600, POLL_AFTER: 30, HEARTBEAT: 15, COMMIT_AFTER: 50 };
/** The shorter default, for a Messages stream that has begun and for any stream that has a fallback. */
const SHORTER_IDLE_TIMEOUT = 240;

/** An SDK chooses what is held by a header, and an agent's operator by the setting. */
function settingsOf(cell) {
  return {
    ...clocksOf(cell),
    ...(cell.client.isAgent && cell.hold && { THROUGHLINE_HOLD: cell.hold }),
    ...(cell.upstream.hasFallback && { THROUGHLINE_FALLBACKS: `${MODEL}=${FALLBACK_MODEL}` }),
  };
}

/** Nothing, unless the cell's time is scaled. */
function clocksOf({ scale, client, upstream, fault }) {
  if (scale === 1) return {};
  const hasBegun = upstream.protocol === "messages" && client.streams && fault.at !== "headers";
  const isShorter = hasBegun || (upstream.hasFallback && client.streams);
  const clocks = { ...CLOCKS, ...(isShorter && { IDLE_TIMEOUT: SHORTER_IDLE_TIMEOUT }) };
  return Object.fromEntries(
    Object.entries(clocks).map(([name, s]) => [`THROUGHLINE_${name}`, `${Math.round((s * 1000) / scale)}ms`]),
  );
}

/**
 * Cells with the same settings share a process. Each is a named upstream there, so that one cell's outage
 * cannot use up another's budget of attempts. Returns each cell's address.
 */
export async function startGateways(main, cells, upstreamUrls) {
  const environments = new Map();
  const keys = cells.map((cell, at) => {
    const settings = settingsOf(cell);
    const key = JSON.stringify(settings);
    if (!environments.has(key)) environments.set(key, { PORT: "0", ...settings });
    environments.get(key)[`THROUGHLINE_UPSTREAM_CELL${at}_URL`] = upstreamUrls[at];
    environments.get(key)[`THROUGHLINE_UPSTREAM_CELL${at}_KIND`] = cell.upstream.kind;
    return key;
  });
  const gateways = new Map();
  for (const [key, env] of environments) gateways.set(key, await startServer([main], env));
  return {
    urls: keys.map((key, at) => `${gateways.get(key).url}/cell${at}`),
    close: () => Promise.all([...gateways.values()].map((gateway) => gateway.kill())),
  };
}
