/** A page of another origin in a real browser, and WebSockets. */
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { chromium } from "playwright-core";
import { expect, onTestFinished, test } from "vitest";
import { ask, INVOCATIONS, saidIn } from "../support/client.ts";
import { edgeTo } from "../support/edge.ts";
import { portOf } from "../support/fleet.ts";
import { find } from "../support/programs.js";
import {
  DONE,
  done,
  gateway,
  LAST_LEG,
  listen,
  message,
  scripted,
  sse,
  streaming,
} from "../support/stage.ts";

const KEY = "key-of-the-first-team";
const SERVICE = { UPSTREAM_AUTH: "service", THROUGHLINE_API_KEYS: KEY, DATABRICKS_TOKEN: "own" };

/** Allows one origin, on its one route, as an upstream that knows nothing of the gateway's would. */
function allowing(origin) {
  return scripted((response, { method, url, headers, text }) => {
    if (url !== INVOCATIONS) return response.writeHead(404).end();
    if (headers.origin === origin) response.setHeader("access-control-allow-origin", origin);
    if (method === "OPTIONS")
      return response.writeHead(204, { "access-control-allow-headers": "authorization, content-type" }).end();
    const events = text.includes("fail") ? [{ type: "error", message: "no" }] : [done(message("one")), DONE];
    streaming(response).end(sse(...events));
  });
}

async function pageAt() {
  const site = await listen(createServer((_, response) => response.end("<title>A page</title>")));
  const browser = await chromium.launch({ executablePath: find("chromium") });
  onTestFinished(() => browser.close());
  const page = await browser.newPage();
  await page.goto(site.url);
  const call = (url, method, body, more) =>
    page.evaluate(
      ([url, init]) =>
        fetch(url, init).then(
          async (reply) => ({
            status: reply.status,
            id: reply.headers.get("x-throughline-response-id"),
            text: await reply.text(),
          }),
          () => ({ status: "blocked" }),
        ),
      [
        url,
        {
          method,
          body: JSON.stringify(body),
          headers: { authorization: `Bearer ${KEY}`, "content-type": "application/json", ...more },
        },
      ],
    );
  return { site, page, call };
}

test("a page reads every route's reply if the upstream allows its origin, and none if not", async () => {
  const { site, call } = await pageAt();
  const upstream = await allowing(site.url);
  const proxy = await gateway(upstream);
  for (const { url } of [proxy, await edgeTo(proxy), await gateway(upstream, SERVICE)]) {
    const post = (body, headers) => call(url + INVOCATIONS, "POST", body, headers);
    const { id, status } = await post(ask("Q", { background: true, stream: false }), {
      "x-throughline-dialect": "openai",
    });
    const run = `${url}/v1/responses/${id}`;
    const replies = [
      await post(ask()),
      await post(ask("Q", { stream: false })),
      await post(ask("fail", { stream: false })),
      await post(ask(), { "x-throughline-dialect": "none" }),
      await post({ prompt: "Passed through" }),
      await call(`${run}?stream=true`, "GET"),
      await call(run, "GET"),
      await call(`${run}/cancel`, "POST"),
      await call(run, "DELETE"),
      await call(run, "GET"),
    ];
    expect([status, ...replies.map((reply) => reply.status)]).toEqual([
      200, 200, 200, 400, 400, 200, 200, 200, 400, 200, 404,
    ]);
    expect(replies[0].id).toMatch(/^resp_/);
  }
  expect(
    upstream.requests.filter(({ method, headers }) => method === "OPTIONS" && headers.authorization),
  ).toEqual([]);

  const closed = await gateway(await allowing("https://another.test"));
  const { id } = await closed.as(KEY).post();
  expect(await call(`${closed.url}/v1/responses/${id}`, "GET")).toEqual({ status: "blocked" });
  expect(await call(closed.url + INVOCATIONS, "POST", ask())).toEqual({ status: "blocked" });
});

const ORIGIN = "https://page.test";
const RUN = `/serving-endpoints/responses/resp_tl${"0".repeat(56)}`;

/** Allows any origin and whatever headers it names, on the paths that are in `open` at the time. */
function reflecting(open) {
  return scripted((response, { url, headers }) => {
    if (!open.includes(url)) return response.writeHead(404).end();
    response.setHeader("access-control-allow-headers", headers["access-control-request-headers"] ?? "");
    response.writeHead(204, { "access-control-allow-origin": headers.origin }).end();
  });
}

async function preflight({ url }, path, names = "authorization") {
  const asked = { "access-control-request-method": "GET", "access-control-request-headers": names };
  const { headers } = await fetch(url + path, { method: "OPTIONS", headers: { origin: ORIGIN, ...asked } });
  return ["origin", "headers"].map((name) => headers.get(`access-control-allow-${name}`));
}

test("a run's own path is as open as the path that makes runs is now, whatever others allow", async () => {
  const open = ["/public", INVOCATIONS];
  const proxy = await gateway(await reflecting(open));
  await preflight(proxy, "/public");
  expect(await preflight(proxy, RUN)).toEqual([null, null]);
  await preflight(proxy, INVOCATIONS, "content-type");
  expect(await preflight(proxy, RUN)).toEqual([ORIGIN, "authorization"]);
  open.pop();
  expect(await preflight(proxy, RUN)).toEqual([null, null]);
});

test("a replica that has not seen a page asks about the path above a run's id", async () => {
  const proxy = await gateway(await reflecting(["/serving-endpoints/responses"]));
  expect(await preflight(proxy, `${RUN}/cancel`)).toEqual([ORIGIN, "authorization"]);
});

/** Greets, and echoes one short frame. It refuses any path but one. */
async function echoing() {
  const handshakes = [];
  const server = createServer().on("upgrade", ({ url, headers }, socket) => {
    handshakes.push({
      url,
      headers,
      closed: once(socket.on("error", () => {}).on("end", socket.destroy), "close"),
    });
    if (!url.startsWith("/v1/realtime"))
      return socket.end("HTTP/1.1 401 No\r\ncontent-length: 7\r\n\r\nrefused");
    const accept = createHash("sha1")
      .update(`${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`)
      .digest("base64");
    const head = `HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: websocket\r\nsec-websocket-accept: ${accept}\r\nsec-websocket-protocol: chat\r\n\r\n`;
    socket.write(`${head}\x81\x02hi`, "latin1");
    socket.once("data", (frame) => {
      const payload = frame.subarray(6).map((byte, at) => byte ^ frame[2 + (at % 4)]);
      socket.write(Buffer.concat([Buffer.of(0x81, payload.length), payload]));
    });
  });
  return { ...(await listen(server)), handshakes };
}

async function handshake(url, headers = {}) {
  const asked = request(url, { headers: { connection: "Upgrade", upgrade: "WebSocket", ...headers } }).end();
  const [reply] = await once(asked, "response");
  return [reply.statusCode, await text(reply)];
}

test("a WebSocket is passed through, by an edge too, and so is its refusal", async () => {
  const upstream = await echoing();
  const proxy = await gateway(upstream);
  const { page } = await pageAt();
  for (const front of [await edgeTo(proxy), proxy]) {
    const heard = await page.evaluate(
      (url) =>
        new Promise((resolve) => {
          const [socket, messages] = [new WebSocket(url, "chat"), []];
          socket.onopen = () => socket.send("there");
          socket.onmessage = ({ data }) => messages.push(data) === 2 && resolve(messages);
          socket.onclose = () => resolve(messages);
        }),
      `${front.url.replace("http", "ws")}/v1/realtime?model=a`,
    );
    const { url, closed } = upstream.handshakes.at(-1);
    expect([heard, url]).toEqual([["hi", "there"], "/v1/realtime?model=a"]);
    expect(await handshake(`${front.url}/other`, { authorization: "Bearer ada" })).toEqual([401, "refused"]);
    expect(upstream.handshakes.at(-1).headers.authorization).toBe("Bearer ada");
    await front.stop();
    await closed;
  }
});

const HANDSHAKE = "GET /v1/realtime HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";

test("a long refusal of a WebSocket arrives whole", async () => {
  const page = "x".repeat(3_000_000);
  const proxy = await gateway(await listen(createServer((_, response) => response.writeHead(403).end(page))));
  for (const { url } of [proxy, await edgeTo(proxy)]) {
    const [status, body] = await handshake(url);
    expect([status, body.length]).toEqual([403, page.length]);
  }
});

test("a client that leaves before its handshake is answered frees the upstream", async () => {
  const silent = createServer();
  const proxy = await gateway(await listen(silent));
  for (const front of [proxy, await edgeTo(proxy)]) {
    const client = connect(portOf(front), "127.0.0.1");
    client.write(HANDSHAKE);
    const [{ socket }] = await once(silent, "request");
    client.destroy();
    await once(socket, "close");
  }
});

test.each([
  ["a handshake behind an unanswered request", `GET /slow HTTP/1.1\r\nhost: a\r\n\r\n${HANDSHAKE}`],
  ["a CONNECT", "CONNECT /a HTTP/1.1\r\nhost: a\r\n\r\n"],
])("%s loses its connection, and the gateway goes on", async (_, sent) => {
  const proxy = await gateway(await listen(createServer()));
  for (const front of [proxy, await edgeTo(proxy)]) {
    const client = connect(portOf(front), "127.0.0.1");
    client.write(sent);
    expect(await text(client)).toBe("");
    expect((await fetch(`${front.url}/healthz`)).status).toBe(200);
  }
});

test("with service credentials a WebSocket is refused, even on a path that may be read", async () => {
  const upstream = await echoing();
  const { url } = await gateway(upstream, SERVICE);
  const [status] = await handshake(`${url}/api/2.0/serving-endpoints/agent`, {
    authorization: `Bearer ${KEY}`,
  });
  expect([status, upstream.handshakes]).toEqual([403, []]);
});

test("a request that only offers another protocol is served as a plain one", async () => {
  const proxy = await gateway(await scripted(LAST_LEG));
  const offer = { connection: "Upgrade, HTTP2-Settings", upgrade: "h2c", "http2-settings": "AAMAAABk" };
  for (const front of [proxy, await edgeTo(proxy)])
    expect(saidIn((await front.post(ask(), offer)).items)).toEqual(["two"]);
});
