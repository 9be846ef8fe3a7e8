import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";

export interface Address {
  host?: string;
  port?: number;
}

export interface Serving {
  url: string;
  close(): Promise<void>;
}

/** If `handle` rejects, the request's connection is reset. */
export async function startServing(
  { host = "127.0.0.1", port = 0 }: Address,
  handle: (request: IncomingMessage, response: ServerResponse) => Promise<void>,
): Promise<Serving> {
  const server = createServer({ keepAliveTimeout: 60_000 }, (request, response) => {
    handle(request, response).catch(() => response.destroy());
  });
  await once(server.listen({ host, port, backlog: 4096 }), "listening");
  return {
    url: `http://${host}:${(server.address() as AddressInfo).port}`,
    async close() {
      server.close().closeAllConnections();
      await once(server, "close");
    },
  };
}

/** Returns undefined if the text is not JSON. */
export function parseBody(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
