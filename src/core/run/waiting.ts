/**
 * Keeps a late reply retryable. No SDK retries a connection that breaks after a 200. So in place of an early
 * 200, OpenAI's SDKs get a 303 to the same path, again and again, until just before one of their own limits.
 * Each such redirect is a hop.
 */

/** How far a client has come. It travels in the query, so that any replica can take the next hop. */
export interface Wait {
  run: string;
  hops: number;
  /** Milliseconds, over the hops so far. */
  waited: number;
  /** Set if its request joined the run. */
  joiner?: string;
}

const WAIT = /[?&]throughline-wait=(\w+)\.(\d{1,2})\.(\d{1,10})(?:\.([\w-]+))?$/;
const SDK = /^(?:Async)?(?:Azure)?OpenAI\/(JS|Python)\b/;
/** Both SDKs follow 20 redirects. One is left for a proxy in between. */
const MOST_HOPS = 19;
/** Node's SDK times all hops together, and Python's each one apart. */
const NODE_TIMEOUT = 600_000;
/** The hops themselves take time too, which no replica sees. */
const SAFE_SHARE = 0.95;

/** For how long in all redirects can keep the client waiting. `timeout` is the client's own, in seconds. */
export function patienceOf(userAgent = "", timeout = "", hasApiKey = false): number {
  const language = SDK.exec(userAgent)?.[1];
  if (language === "Python") return Infinity;
  // Node's SDK follows no redirect with an `api-key`, which `fetch` would take to any host.
  return language && !hasApiKey
    ? SAFE_SHARE * (/^\d+$/.test(timeout) ? Number(timeout) * 1000 : NODE_TIMEOUT)
    : 0;
}

/** The location is only a query, so the client keeps its host and token. Nothing once the 200 is due. */
export function nextHop(query: string, wait: Wait, interval: number, patience: number): string | undefined {
  if (wait.hops >= MOST_HOPS || wait.waited + interval >= patience) return undefined;
  const own = query.replace(WAIT, "").replace(/^\?/, "");
  return `?${own && `${own}&`}throughline-wait=${wait.run}.${wait.hops + 1}.${wait.waited}${wait.joiner ? `.${wait.joiner}` : ""}`;
}

export function waitIn(query: string): Wait | undefined {
  const [, run, hops, waited, joiner] = WAIT.exec(query) ?? [];
  return run === undefined ? undefined : { run, hops: Number(hops), waited: Number(waited), joiner };
}
