/** The pool's one address. It knows nothing of what it carries, and can cut that at any byte. */
import { once } from "node:events";
import { connect, createServer } from "node:net";

export async function startBalancer(world, random) {
  const balancer = { sockets: new Set(), down: 0, cuts: 0 };

  function carry(from, to) {
    from.on("data", (chunk) => {
      if (to.writableEnded || from.writableEnded) return;
      // Passing most chunks spreads the cuts over the whole of a reply.
      if (balancer.cuts === 0 || random.below(6) > 0) return to.write(chunk);
      balancer.cuts--;
      world.cuts.push({ at: Date.now() });
      to.end(chunk.subarray(0, random.below(chunk.length + 1)));
      from.resetAndDestroy();
    });
    from.on("error", () => {}).on("close", () => to.end());
  }

  const server = createServer({ noDelay: true }, (edge) => {
    const replica = balancer.down === 0 && world.someReplica(random);
    if (!replica) {
      // With every replica dead, the edge's connection is accepted and then cut. The pool's being out of reach is noted already.
      if (balancer.down === 0) world.cuts.push({ at: Date.now() });
      return edge.destroy();
    }
    const target = connect({ port: new URL(replica.url).port, host: "127.0.0.1", noDelay: true });
    balancer.sockets.add(edge.on("close", () => balancer.sockets.delete(edge)));
    carry(edge, target);
    carry(target, edge);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(balancer, { url: `http://127.0.0.1:${server.address().port}` });
}
