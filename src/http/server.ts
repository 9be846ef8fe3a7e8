import { once } from "node:events";
import { createServer, type RequestListener, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

/** Longer than any common balancer keeps an idle connection, so that it never reuses one we are closing. */
const KEEP_ALIVE = 650_000;

/** After a drain: time to write the handovers and tell the clients. */
export const LAST_WORDS = 3000;
const IDLE_POLL = 10;

/** Whether it came to that in time. */
export async function within(time: number, isIdle: () => boolean): Promise<boolean> {
  for (const deadline = Date.now() + time; !isIdle() && Date.now() < deadline; ) await sleep(IDLE_POLL);
  return isIdle();
}

export class Listener {
  /** Requests that have not been answered in full. */
  inFlight = 0;
  url = "";
  private readonly server: Server;

  constructor(serve: RequestListener) {
    const options = { keepAliveTimeout: KEEP_ALIVE, keepAlive: true, keepAliveInitialDelay: 60_000 };
    this.server = createServer(options, serve);
    this.server.on("request", (_, response) => {
      this.inFlight++;
      response.on("close", () => this.inFlight--);
    });
  }

  async listen(host: string, port: number): Promise<this> {
    await once(this.server.listen({ host, port, backlog: 4096 }), "listening");
    const { address, family, port: bound } = this.server.address() as AddressInfo;
    this.url = `http://${family === "IPv6" ? `[${address}]` : address}:${bound}`;
    return this;
  }

  refuseNew(): void {
    if (this.server.listening) this.server.close();
  }

  close(): void {
    this.refuseNew();
    this.server.closeAllConnections();
  }
}
