/** What a user might run instead of Throughline, each as its own documentation would have it. */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { Agent, createServer, request } from "node:http";
import { createAdaptorServer } from "@hono/node-server";
import { Hono } from "hono";
import { createResumableStreamContext } from "resumable-stream/ioredis";

const upstream = process.env.UPSTREAM_URL;

function hono(wrap) {
  const app = new Hono().post("*", async (c) => {
    const headers = { "content-type": "application/json" };
    const reply = await fetch(upstream + c.req.path, {
      method: "POST",
      headers,
      body: await c.req.arrayBuffer(),
    });
    return new Response(await wrap(reply.body), { headers: { "content-type": "text/event-stream" } });
  });
  return createAdaptorServer({ fetch: app.fetch });
}

const RIVALS = {
  pipe() {
    const agent = new Agent({ keepAlive: true });
    return createServer((incoming, outgoing) => {
      const { method, headers, url } = incoming;
      incoming.pipe(
        request(upstream + url, { method, headers, agent }, (reply) =>
          reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers)),
        ),
      );
    });
  },
  hono: () => hono((body) => body),
  resumable() {
    const context = createResumableStreamContext({ waitUntil: null });
    return hono(async (body) => {
      // Locked before the wait for Redis: `fetch` cancels a body that is unread when its response is collected.
      const text = body.pipeThrough(new TextDecoderStream());
      const stream = await context.createNewResumableStream(randomUUID(), () => text);
      return stream.pipeThrough(new TextEncoderStream());
    });
  },
};

const server = Object.assign(RIVALS[process.argv[2]](), { keepAliveTimeout: 600_000 });
await once(server.listen(0, "127.0.0.1"), "listening");
console.log(JSON.stringify({ msg: "listening", url: `http://127.0.0.1:${server.address().port}` }));
