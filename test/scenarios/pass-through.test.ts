import { once } from "node:events";
import { createServer, request } from "node:http";
import { connect } from "node:net";
import { brotliCompressSync, deflateSync, gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { ask, INVOCATIONS, saidIn } from "../support/client.ts";
import { gate, gateway, LAST_LEG, listen, scripted, stage, status } from "../support/stage.ts";

const valid = JSON.stringify(ask());

describe("what is not a run reaches the upstream untouched:", () => {
  test.each([
    ["malformed JSON", '{"input": [{"role": "user"'],
    ["a JSON array", "[1, 2]"],
    ["nothing", ""],
    ["embeddings", '{"input": ["a", "b"]}'],
    ["a string input to /invocations", '{"input": "a"}'],
    ["an empty input", '{"input": []}'],
    ["a dataframe", '{"dataframe_records": [{"a": 1.0}]}'],
    ["chat messages without long_task", '{"messages": [{"role": "user", "content": "a"}]}'],
    ["options of the wrong type", JSON.stringify(ask("a", { databricks_options: "yes" }))],
    ["a stream flag of the wrong type", JSON.stringify(ask("a", { stream: "true" }))],
    ["bytes that are not UTF-8", Buffer.from(JSON.stringify(ask("é")), "latin1")],
    ["a compressed body that is no run", gzipSync('{"input": ["a"]}'), { "content-encoding": "gzip" }],
    ["a request that asks to bypass", valid, { "x-throughline-bypass": "True" }],
    ["an endpoint that is not listed", valid, {}, "/serving-endpoints/other/invocations"],
    [
      "a model that is not listed",
      JSON.stringify(ask("a", { model: "other" })),
      {},
      "/serving-endpoints/responses",
    ],
    ["another path", valid, {}, "/api/2.0/jobs/create?x=%20"],
  ])("%s", async (_, body, headers = {}, path = INVOCATIONS) => {
    const upstream = await scripted(status(418, "é {", { "x-upstream": "yes" }));
    const answer = await (await gateway(upstream, { THROUGHLINE_ENDPOINTS: "ag*" })).call(
      "POST",
      path,
      body,
      headers,
    );
    expect([answer.status, answer.text, answer.headers["x-upstream"], answer.id]).toEqual([
      418,
      "é {",
      "yes",
      undefined,
    ]);
    expect(upstream.requests.map(({ url, bytes }) => [url, bytes])).toEqual([[path, Buffer.from(body)]]);
  });
});

test.each([
  ["a trailing slash", `${INVOCATIONS}/`, valid],
  [
    "a byte-order mark and CRLF",
    INVOCATIONS,
    `\uFEFF${JSON.stringify(ask(), null, 2).replaceAll("\n", "\r\n")}`,
  ],
  ["a string input to /responses", "/v1/responses", '{"model": "agent", "input": "Q3?", "stream": true}'],
  ["null options", INVOCATIONS, JSON.stringify(ask("Q3?", { databricks_options: null }))],
  ["a gzip body", INVOCATIONS, gzipSync(valid), { "content-encoding": " GZip" }],
  ["a deflate body", INVOCATIONS, deflateSync(valid), { "content-encoding": "deflate" }],
  ["a Brotli body", INVOCATIONS, brotliCompressSync(valid), { "content-encoding": "br" }],
])("a request with %s is a run like any other", async (_, path, body, headers = {}) => {
  const { upstream, proxy } = await stage();
  expect(saidIn((await proxy.call("POST", path, body, headers)).items)).toEqual(upstream.whole());
});

test.each(["GET", "HEAD", "PUT", "DELETE", "OPTIONS"])(
  "%s passes through with its redirect unfollowed",
  async (method) => {
    const upstream = await scripted(
      status(302, "", {
        location: "/elsewhere",
        "set-cookie": ["a=1", "b=2"],
        connection: "x-hop",
        "x-hop": "1",
      }),
    );
    const answer = await (await gateway(upstream)).call(method, "/v1/responses/resp_theirs", undefined, {
      connection: "x-mine",
      "x-mine": "1",
    });
    expect([answer.status, answer.headers["set-cookie"], answer.headers["x-hop"]]).toEqual([
      302,
      ["a=1", "b=2"],
      undefined,
    ]);
    expect(upstream.requests.map((seen) => [seen.method, seen.headers["x-mine"]])).toEqual([
      [method, undefined],
    ]);
  },
);

test("bodies are streamed both ways, and a break upstream is a break for the client", async () => {
  const broken = gate();
  const upstream = await listen(
    createServer((incoming, response) => {
      incoming.once("data", (chunk) => response.write(chunk));
      broken.opened.then(() => response.destroy());
    }),
  );
  const outgoing = request(`${(await gateway(upstream)).url}/upload`, { method: "PUT" }).on(
    "error",
    () => {},
  );
  outgoing.write("first");
  const [response] = await once(outgoing, "response");
  expect(String((await once(response, "data"))[0])).toBe("first");
  broken.open();
  await expect(once(response, "end")).rejects.toThrow("aborted");
});

test("no part of a request changes the upstream's origin or leaves its prefix", async () => {
  const [upstream, other] = [await scripted(status(200)), await scripted(status(200))];
  const proxy = await gateway({ url: `${upstream.url}/prefix/` });
  const host = new URL(other.url).host;
  for (const path of [`//${host}/a`, `${other.url}/a`, "/../a", "/%2e%2e/a"]) {
    await proxy.call("GET", path, undefined, { host });
  }
  expect(new Set(upstream.requests.map(({ url }) => url))).toEqual(
    new Set([`/prefix//${host}/a`, "/prefix/a"]),
  );
  expect(other.requests).toEqual([]);
});

test("a client that pipelines two requests and leaves ends both of them upstream", async () => {
  const closings = [];
  const upstream = await scripted((response) => closings.push(once(response, "close")));
  const proxy = await gateway(upstream);
  const socket = connect(Number(new URL(proxy.url).port), "127.0.0.1");
  socket.write("GET /a HTTP/1.1\r\nhost: a\r\n\r\nGET /b HTTP/1.1\r\nhost: a\r\n\r\n");
  await expect.poll(() => closings.length).toBe(2);
  socket.destroy();
  await Promise.all(closings);
  expect(upstream.requests.map(({ url }) => url).sort()).toEqual(["/a", "/b"]);
});

test("a forwarded user token that comes alone goes upstream as the bearer", async () => {
  const upstream = await scripted(LAST_LEG);
  const proxy = await gateway(upstream);
  await proxy.post(ask(), { "x-forwarded-access-token": "user" });
  await proxy.call("GET", "/api", undefined, {
    "x-forwarded-access-token": "user",
    authorization: "Bearer app",
  });
  expect(upstream.requests.map(({ headers }) => headers.authorization)).toEqual([
    "Bearer user",
    "Bearer app",
  ]);
});

describe("a refused first leg", () => {
  test.each([
    [429, '{"error_code":"REQUEST_LIMIT_EXCEEDED"}', "application/json"],
    [502, "<html>Bad gateway é</html>", "text/html"],
    [401, "", "text/plain"],
    [200, "<html>Sign in</html>", "text/html"],
  ])("with %i is the client's to see and to retry", async (code, body, type) => {
    const upstream = await scripted(status(code, body, { "content-type": type, "retry-after": "7" }));
    const answer = await (await gateway(upstream)).post();
    expect([answer.status, answer.text, upstream.requests.length]).toEqual([code, body, 1]);
    expect(answer.headers).toMatchObject({ "content-type": type, "retry-after": "7" });
  });

  test("that blames an added field is sent once more as the client wrote it", async () => {
    const upstream = await scripted(
      status(400, { message: "Unknown field: databricks_options" }),
      status(200, "plain"),
    );
    const body = '{"input": [{"role": "user", "content": "a"}]}';
    expect((await (await gateway(upstream)).post(body)).text).toBe("plain");
    expect(upstream.requests[1].text).toBe(body);
  });

  test("that blames a field which the client set itself is not", async () => {
    const upstream = await scripted(status(400, { message: "The upstream cannot stream." }));
    expect([(await (await gateway(upstream)).post()).status, upstream.requests.length]).toEqual([400, 1]);
  });
});

test("an upstream that cannot be reached is a 502 that may be retried", async () => {
  const closed = createServer();
  const upstream = await listen(closed);
  closed.close();
  const proxy = await gateway(upstream);
  for (const answer of [await proxy.post(), await proxy.call("PUT", "/file", "bytes")]) {
    expect([answer.status, answer.json.error.code, answer.headers["x-should-retry"]]).toEqual([
      502,
      "upstream_unreachable",
      undefined,
    ]);
  }
});

test.each([
  ["request_too_large", 413, ask("x".repeat(2000)), {}],
  ["request_too_large", 413, ask("x".repeat(2000)), { "transfer-encoding": "chunked" }],
  [
    "request_too_large",
    413,
    gzipSync(JSON.stringify(ask("x".repeat(200_000)))),
    { "content-encoding": "gzip" },
  ],
  ["invalid_request", 400, ask(), { "content-encoding": "zstd" }],
  ["invalid_request", 400, gzipSync(valid).subarray(0, 30), { "content-encoding": "gzip" }],
  ["request_too_deep", 400, `{"input":${"[".repeat(200)}${"]".repeat(200)}}`, {}],
  ["invalid_request", 400, ask(), { "x-throughline-dialect": "klingon" }],
  ["invalid_request", 400, ask("a", { conversation: 7 }), { "x-throughline-steering": "steer" }],
])("%s is refused with %i before the upstream hears of it", async (code, number, body, headers) => {
  const upstream = await scripted(LAST_LEG);
  const answer = await (await gateway(upstream, { THROUGHLINE_MAX_BODY_SIZE: "1KiB" })).post(body, headers);
  expect([answer.status, answer.json.error.code, upstream.requests]).toEqual([number, code, []]);
});
