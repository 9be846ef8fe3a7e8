import { once } from "node:events";
import type { Server } from "node:http";
import type { AddressInfo } from "node:net";
import { createAdaptorServer, type HttpBindings } from "@hono/node-server";
import type { Hono } from "hono";

/** Longer than any common balancer keeps an idle connection, so that it never reuses one we are closing. */
const KEEP_ALIVE = 650_000;

export class Listener {
  /** Requests that have not been answered in full. */
  inFlight = 0;
  url = "";
  private readonly server: Server;

  constructor(app: Hono<{ Bindings: HttpBindings }>) {
    const serverOptions = { keepAliveTimeout: KEEP_ALIVE, keepAlive: true, keepAliveInitialDelay: 60_000 };
    this.server = createAdaptorServer({
      fetch: app.fetch,
      serverOptions,
      overrideGlobalObjects: false,
    }) as Server;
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
