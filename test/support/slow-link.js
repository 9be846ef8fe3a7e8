/** A link to a loopback port that carries only so many bytes a second each way, for all its connections together. */
import { once } from "node:events";
import { connect, createServer } from "node:net";

export async function slowLink(port, bytesPerSecond) {
  const freeAt = { up: 0, down: 0 };
  const sockets = new Set();
  const server = createServer({ noDelay: true }, (client) => {
    const target = connect({ port, host: "127.0.0.1", noDelay: true });
    for (const [from, to, way] of [
      [client, target, "up"],
      [target, client, "down"],
    ]) {
      sockets.add(from.on("error", () => {}).on("close", () => to.destroy()));
      from.on("data", (chunk) => {
        freeAt[way] = Math.max(freeAt[way], performance.now()) + (1000 * chunk.length) / bytesPerSecond;
        from.pause();
        setTimeout(() => to.write(chunk, () => from.resume()), freeAt[way] - performance.now());
      });
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  return { url: `redis://127.0.0.1:${server.address().port}`, close };
}
