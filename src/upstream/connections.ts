/** The connections to one upstream. */
import type { Readable } from "node:stream";
import { type Dispatcher, EnvHttpProxyAgent } from "undici";
import type { Config } from "../config/config.ts";
import type { UpstreamSetting } from "../config/upstreams.ts";
import { GatewayError } from "../core/errors.ts";
import type { HeaderMap } from "../core/log/format.ts";
import type { IdleLimits } from "../core/run/legs.ts";
import { workspaceHeaders } from "./headers.ts";
import { ReadQueue } from "./read-queue.ts";
import { SHARED_READS } from "./shared-reads.ts";

export interface UpstreamRequest {
  method: string;
  /** With its query string. */
  path: string;
  headers: HeaderMap;
  body?: string | Buffer | Readable;
  upgrade?: string;
  idleLimits?: IdleLimits;
}

export class Connections {
  /** The path that goes before every request's. */
  readonly prefix: string;
  readonly reads = new ReadQueue();
  private readonly pooled: Dispatcher;
  private readonly fresh: Dispatcher;
  private readonly url: URL;
  private readonly own: HeaderMap;
  private readonly idleTimeout: number;

  constructor(
    { url, workspaceId }: UpstreamSetting,
    { idleTimeout, proxies }: Pick<Config, "idleTimeout" | "proxies">,
  ) {
    this.url = url;
    this.prefix = url.pathname.replace(/\/+$/, "");
    this.own = workspaceHeaders(workspaceId);
    this.idleTimeout = idleTimeout;
    const options = { ...proxies, connect: { onread: SHARED_READS } };
    [this.pooled, this.fresh] = [new EnvHttpProxyAgent(options), new EnvHttpProxyAgent(options)];
  }

  /** Redirects are not followed, and bodies are not decompressed. */
  request(request: UpstreamRequest, signal?: AbortSignal): Promise<Dispatcher.ResponseData> {
    return this.pooled.request({ ...this.address(request), signal });
  }

  /** For a request of the gateway's own. Its path is used as it is, without the prefix. */
  requestOutsidePrefix(request: UpstreamRequest, signal: AbortSignal): Promise<Dispatcher.ResponseData> {
    return this.pooled.request({ ...this.address(request), path: request.path, signal });
  }

  /**
   * An idle connection can close just as a request leaves on it, and nobody can then tell whether the request
   * arrived. A `fresh` connection rules that out, at the cost of one handshake for a leg that lasts minutes.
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

  private address({ idleLimits, ...request }: UpstreamRequest): Dispatcher.DispatchOptions {
    // undici's own time-outs are 300 s, less than a leg may be silent.
    const timeouts = {
      headersTimeout: idleLimits?.status ?? this.idleTimeout,
      bodyTimeout: idleLimits?.body ?? this.idleTimeout,
    };
    const headers = { ...request.headers, ...this.own };
    return { ...request, ...timeouts, headers, origin: this.url.origin, path: this.prefix + request.path };
  }
}

export function unreachable(error: unknown): GatewayError {
  const reason = (error as NodeJS.ErrnoException).code ?? (error as Error).name;
  return new GatewayError(
    { code: "upstream_unreachable", message: `The upstream could not be reached (${reason}).` },
    error,
  );
}
