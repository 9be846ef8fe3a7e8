import { once } from "node:events";
import {
  createServer,
  type IncomingMessage,
  type RequestListener,
  type Server,
  type ServerResponse,
} from "node:http";
import type { AddressInfo } from "node:net";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { type Config, ConfigError } from "../../config/config.ts";
import { Incoming, serveUpgrades } from "./upgrades.ts";

const OPTIONS = {
  // Longer than any common balancer keeps an idle connection, so that it never reuses one we are closing.
  keepAliveTimeout: 650_000,
  keepAlive: true,
  keepAliveInitialDelay: 60_000,
  // An upload may take as long as it likes, if it does not stall.
  requestTimeout: 0,
  headersTimeout: 60_000,
  IncomingMessage: Incoming,
};

/** After a drain: time to write the handovers and tell the clients. */
export const LAST_WORDS = 3000;
const IDLE_POLL = 10;

/** Waits until `isIdle` is true, and returns whether that happened in time. */
export async function within(time: number, isIdle: () => boolean): Promise<boolean> {
  for (const deadline = Date.now() + time; !isIdle() && Date.now() < deadline; ) await sleep(IDLE_POLL);
  return isIdle();
}

type Settings = Pick<Config, "host" | "port" | "adminHost" | "adminPort" | "idleTimeout">;

export class Listener {
  /** Requests that have not been answered in full. */
  inFlight = 0;
  url = "";
  private readonly server: Server;
  private readonly upgraded = new Set<Duplex>();

  constructor(
    serve: RequestListener,
    readonly settings: Settings,
  ) {
    this.server = createServer(OPTIONS, serve);
    this.server.on("request", (request, response) => {
      this.inFlight++;
      response.on("close", () => this.inFlight--);
      if (!response.socket) closeWithConnection(response);
      if (hasBody(request)) request.setTimeout(settings.idleTimeout).once("end", () => request.setTimeout(0));
    });
    serveUpgrades(this.server, this.upgraded);
  }

  /** `names` are the variables that the address came from. */
  async listen(host: string, port: number, names: string): Promise<void> {
    await once(this.server.listen({ host, port, backlog: 4096 }), "listening").catch(({ message }) => {
      throw new ConfigError([`${names} cannot be listened on (${message})`]);
    });
    const { address, family, port: bound } = this.server.address() as AddressInfo;
    this.url = `http://${family === "IPv6" ? `[${address}]` : address}:${bound}`;
  }

  refuseNew(): void {
    if (this.server.listening) this.server.close();
  }

  close(): void {
    this.refuseNew();
    this.server.closeAllConnections();
    for (const socket of this.upgraded) socket.destroy();
  }
}

/** A pipelined request's response waits for its turn on the socket. Node never closes it if the client leaves first. */
function closeWithConnection(response: ServerResponse): void {
  const { socket } = response.req;
  const close = () => response.destroy().emit("close");
  socket.setMaxListeners(0).once("close", close);
  response.once("socket", () => socket.off("close", close));
}

export async function listenOn(main: Listener, admin: Listener | undefined): Promise<void> {
  const { host, port, adminHost, adminPort = 0 } = main.settings;
  await main.listen(host, port, "HOST and PORT");
  await admin?.listen(adminHost, adminPort, "ADMIN_HOST and ADMIN_PORT");
}

export function hasBody({ headers }: IncomingMessage): boolean {
  return headers["transfer-encoding"] !== undefined || headers["content-length"] !== undefined;
}
