/** The connections to the upstream. Its origin comes from the settings, and from nowhere else. */
import type { Readable } from "node:stream";
import { type Dispatcher, EnvHttpProxyAgent } from "undici";
import { GatewayError } from "../errors.ts";
import type { HeaderMap } from "../run/spec.ts";

export interface UpstreamRequest {
  method: string;
  /** With its query string. */
  path: string;
  headers: HeaderMap;
  body?: string | Buffer | Readable;
}

export class Upstream {
  /** Its kind and its normalised URL. Runs, conversations and retries belong to one such name. */
  readonly name: string;
  private readonly pooled = new EnvHttpProxyAgent();
  private readonly fresh = new EnvHttpProxyAgent();
  private readonly prefix: string;

  constructor(
    private readonly url: URL,
    private readonly idleTimeout: number,
  ) {
    this.prefix = url.pathname.replace(/\/+$/, "");
    this.name = `databricks ${url.origin.replace(/\.(?=(:\d+)?$)/, "")}${this.prefix}`;
  }

  /** Redirects are not followed, and bodies are not decompressed. */
  request(request: UpstreamRequest, signal?: AbortSignal): Promise<Dispatcher.ResponseData> {
    return this.pooled.request({ ...this.address(request), signal });
  }

  /** For the workspace's own APIs, which lie beside `/serving-endpoints` even if the prefix goes into it. */
  requestAtRoot(request: UpstreamRequest, signal: AbortSignal): Promise<Dispatcher.ResponseData> {
    const root = this.prefix.replace(/\/serving-endpoints(\/.*)?$/, "");
    return this.pooled.request({ ...request, origin: this.url.origin, path: root + request.path, signal });
  }

  /**
   * An idle connection can close just as a request leaves on it, and nobody can then tell whether
   * the request arrived. A `fresh` connection rules that out, for a handshake once in minutes.
   */
  dispatch(
    request: UpstreamRequest,
    connection: "pooled" | "fresh",
    handler: Dispatcher.DispatchHandler,
  ): void {
    this[connection].dispatch({ ...this.address(request), reset: connection === "fresh" }, handler);
  }

  async close(): Promise<void> {
    await Promise.all([this.pooled.destroy(), this.fresh.destroy()]);
  }

  private address(request: UpstreamRequest): Dispatcher.DispatchOptions {
    // undici's own time-outs are 300 s, less than a leg may be silent.
    const timeouts = { headersTimeout: this.idleTimeout, bodyTimeout: this.idleTimeout };
    return { ...request, ...timeouts, origin: this.url.origin, path: this.prefix + request.path };
  }
}

export function unreachable(error: unknown): GatewayError {
  const reason = (error as NodeJS.ErrnoException).code ?? (error as Error).name;
  return new GatewayError(
    { code: "upstream_unreachable", message: `The upstream could not be reached (${reason}).` },
    error,
  );
}
