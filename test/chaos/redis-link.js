/** One replica's way to Redis, which can be cut, can lose replies, and watches for readable content. */
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { holdsContent } from "./task.js";

export async function startLink(redis, leaks) {
  const link = { sockets: new Set(), down: 0, repliesToLose: 0 };
  const server = createServer({ noDelay: true }, (client) => {
    if (link.down > 0) return client.destroy();
    const target = connect({ port: redis.port, host: "127.0.0.1", noDelay: true });
    let doomed = false;
    link.sockets.add(client);
    client.on("data", (chunk) => {
      if (holdsContent(chunk)) leaks.push("Redis was sent readable content");
      if (!doomed && link.repliesToLose > 0 && chunk.includes(":run:")) doomed = link.repliesToLose-- > 0;
      if (doomed) link.onLoss?.();
      target.write(chunk);
    });
    target.on("data", (chunk) => (doomed ? client.destroy() : client.write(chunk)));
    client.on("error", () => {}).on("close", () => link.sockets.delete(client) && target.end());
    target.on("error", () => {}).on("close", () => client.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(link, { url: `redis://127.0.0.1:${server.address().port}` });
}
