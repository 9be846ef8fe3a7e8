/** The connections to one pool. They are Node's own, since undici would be a fifth of an edge's memory. */
import * as http from "node:http";
import * as https from "node:https";
import { underPrefix } from "../../config/upstreams.ts";
import { errorBody } from "../../core/errors.ts";
import type { HeaderMap, Relay } from "../../core/log/format.ts";
import { errorReply } from "../routes/json.ts";

/** Less than any balancer keeps an idle connection, so that a request never leaves on one that is closing. */
const IDLE_FOR = 4000;
const CONNECT_TIMEOUT = 5000;

export interface PoolRequest {
  method: string;
  /** With its query string. */
  path: string;
  headers: HeaderMap;
  /** The longest silence, once it is connected. */
  silence: number;
}

export class Pool {
  private readonly client: typeof http | typeof https;
  private readonly agent: http.Agent;

  constructor(private readonly url: URL) {
    this.client = url.protocol === "https:" ? https : http;
    this.agent = new this.client.Agent({ keepAlive: true, timeout: IDLE_FOR });
  }

  /** Until `onConnected`, nothing can have reached the pool. */
  request({ path, silence, ...rest }: PoolRequest, onConnected: () => void): http.ClientRequest {
    const { url, agent } = this;
    const target = underPrefix(url.pathname.replace(/\/+$/, ""), path);
    const request = this.client.request(url, { ...rest, agent, path: target, timeout: CONNECT_TIMEOUT });
    const connected = () => {
      request.setTimeout(silence);
      onConnected();
    };
    return request
      .on("timeout", () => request.destroy(Object.assign(new Error("Silence"), { code: "ETIMEDOUT" })))
      .on("socket", (socket) => {
        if (request.reusedSocket) connected();
        else socket.once(this.client === https ? "secureConnect" : "connect", connected);
      });
  }

  close(): void {
    this.agent.destroy();
  }
}

export function poolUnreachable(cause: string | undefined, mayHaveArrived: boolean): Relay {
  const message = `The edge could not reach the pool (${cause}).${mayHaveArrived ? " The request may have arrived." : ""}`;
  // A client would retry a 5xx, and so perhaps repeat the work.
  return errorReply(errorBody({ code: "pool_unreachable", message }), mayHaveArrived ? 400 : 502);
}
