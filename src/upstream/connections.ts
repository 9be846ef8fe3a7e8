/** The connections to one upstream. */
import type { EventEmitter } from "node:events";
import type { Socket } from "node:net";
import type { Readable } from "node:stream";
import { type Dispatcher, EnvHttpProxyAgent } from "undici";
import type { Config } from "../config/config.ts";
import { type UpstreamSetting, underPrefix } from "../config/upstreams.ts";
import { GatewayError } from "../core/errors.ts";
import type { HeaderMap } from "../core/log/format.ts";
import type { IdleLimits } from "../core/run/legs.ts";
import { workspaceHeaders } from "./headers.ts";
import { ReadQueue } from "./read-queue.ts";

export interface UpstreamRequest {
  method: string;
  /** With its query string. */
  path: string;
  headers: HeaderMap;
  body?: string | Buffer | Readable;
  upgrade?: string;
  idleLimits?: IdleLimits;
}

const readBuffer = Buffer.allocUnsafeSlow(64 * 1024);

/**
 * A socket's `onread` option. Node would allocate 64 KB outside the heap for each read, shrink it and
 * free it later, all for a delta of 200 bytes. Copying those out of one buffer costs less.
 */
const SHARED_READS = {
  buffer: readBuffer,
  callback(this: Socket, length: number): boolean {
    const chunk = Buffer.allocUnsafe(length);
    readBuffer.copy(chunk, 0, 0, length);
    return this.push(chunk);
  },
};

export class Connections {
  /** The path that goes before every request's. */
  readonly prefix: string;
  readonly reads = new ReadQueue();
  private readonly pooled: Dispatcher;
  private readonly fresh: Dispatcher;

  constructor(
    private readonly setting: UpstreamSetting,
    private readonly config: Pick<Config, "idleTimeout" | "proxies">,
  ) {
    this.prefix = setting.url.pathname.replace(/\/+$/, "");
    const options = { ...config.proxies, connect: { onread: SHARED_READS } };
    [this.pooled, this.fresh] = [new EnvHttpProxyAgent(options), new EnvHttpProxyAgent(options)];
  }

  /** Redirects are not followed, and bodies are not decompressed. */
  request(
    request: UpstreamRequest,
    signal?: AbortSignal | EventEmitter,
    prefix?: string,
  ): Promise<Dispatcher.ResponseData> {
    return this.pooled.request({ signal, ...this.address(request, prefix) });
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
    this[connection].dispatch({ reset: connection === "fresh", ...this.address(request) }, handler);
  }

  async close(): Promise<void> {
    await Promise.all([this.pooled.destroy(), this.fresh.destroy()]);
  }

  private address(
    { method, path, headers, body, upgrade, idleLimits }: UpstreamRequest,
    prefix = this.prefix,
  ) {
    const { url, workspaceId } = this.setting;
    return {
      method,
      origin: url.origin,
      path: underPrefix(prefix, path),
      headers: workspaceId === undefined ? headers : { ...headers, ...workspaceHeaders(workspaceId) },
      body,
      upgrade,
      // undici's own time-outs are 300 s, less than a leg may be silent.
      headersTimeout: idleLimits?.status ?? this.config.idleTimeout,
      bodyTimeout: idleLimits?.body ?? this.config.idleTimeout,
    };
  }
}

const NOT_TLS = "ERR_SSL_WRONG_VERSION_NUMBER";

export function unreachable(error: unknown): GatewayError {
  const reason = (error as NodeJS.ErrnoException).code ?? (error as Error).name;
  const hint = reason === NOT_TLS ? " It does not speak TLS, so its URL may need to begin with http://." : "";
  const message = `The upstream could not be reached (${reason}).${hint}`;
  return new GatewayError({ code: "upstream_unreachable", message }, error);
}
