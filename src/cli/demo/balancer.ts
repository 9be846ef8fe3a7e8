import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { pipeline } from "node:stream";

/** A minimal load balancer. Each connection goes to the first replica that accepts it. */
export async function startBalancer(replicas: string[]): Promise<string> {
  function forward(client: Socket, [first, ...others]: string[]): void {
    if (first === undefined) {
      client.destroy();
      return;
    }
    const { hostname, port } = new URL(first);
    const tryNext = () => forward(client, others);
    const replica = connect({ host: hostname, port: Number(port), noDelay: true });
    replica.once("error", tryNext).once("connect", () => {
      pipeline(client, replica.off("error", tryNext), client, () => {});
    });
  }

  const server = createServer({ noDelay: true }, (client) => {
    client.on("error", () => {});
    forward(client, replicas);
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}
