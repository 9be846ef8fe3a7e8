/** What the gateway protected, rescued and left unprotected: in the API, the metrics, the log and the page. */
import { expect, onTestFinished, test, vi } from "vitest";
import { REMEDIES } from "../../src/core/run/unprotected.ts";
import { MemoryBudget } from "../../src/runtime/cluster/memory-budget.ts";
import { asking, BLOCK_STOP, closing, events, resetAfter, start, text } from "../support/claude.ts";
import { clientOf } from "../support/client.ts";
import { edgeTo } from "../support/edge.ts";
import { onRedis, PATIENT, redis, redisBehind } from "../support/fleet.ts";
import { ADMIN, apiOf, browsing, PHONE, rowsOn, sees } from "../support/operator.ts";
import {
  cutAfter,
  DONE,
  FIRST_LEG,
  gate,
  gateway,
  LAST_LEG,
  scripted,
  sse,
  status,
  streaming,
} from "../support/stage.ts";

const visit = browsing();

const MINUTE = 60_000;
const USER = [{ role: "user", content: "private" }];
const OPENAI = "/oai/v1/responses";
const CHAT = "/v1/chat/completions";

/** An upstream for all four protocols. `send` gives it the replies for one request of a client's. */
async function anyUpstream() {
  const replies = [];
  const upstream = await scripted((response) => (replies.shift() ?? status(200, {}))(response));
  async function send({ url }, path, body, own = [], headers = {}) {
    replies.push(...own);
    const request = {
      method: "POST",
      headers: { authorization: "Bearer ada", ...headers },
      body: JSON.stringify(body),
    };
    const reply = await fetch(url + path, request);
    await reply.text().catch(() => {});
    expect(replies).toEqual([]);
    return reply.headers;
  }
  const env = {
    ...ADMIN,
    THROUGHLINE_UPSTREAM_OAI_URL: upstream.url,
    THROUGHLINE_UPSTREAM_OAI_KIND: "openai",
  };
  return { upstream, send, env };
}

const stream =
  (...all) =>
  (response) =>
    streaming(response).end(sse(...all));
const chunk = (delta, finish_reason = null) => ({ id: "c", choices: [{ index: 0, delta, finish_reason }] });
const chat = (more = {}) => ({ model: "big", messages: USER, stream: true, ...more });
const CHAT_ANSWER = [chunk({ content: "Yes." }), chunk({}, "stop")];

const CLAUDE = asking("private", { stream: true });
const begin = start({ usage: { input_tokens: 100 } });
const claudeSays = (reason) =>
  events(begin, ...text("Yes."), BLOCK_STOP, ...closing(reason, { output_tokens: 10 }));

function responseEvents(more) {
  const usage = { input_tokens: 30, output_tokens: 3 };
  return [
    { type: "response.created", sequence_number: 0, response: { id: "r", status: "in_progress", ...more } },
    {
      type: "response.completed",
      sequence_number: 1,
      response: { id: "r", status: "completed", output: [], usage },
    },
  ];
}
const [created, completed] = responseEvents({ background: true });
const RESPONSE = { model: "gpt", input: "private", stream: true };
const AGENT = { input: USER, stream: true };
const USAGE = { choices: [], usage: { prompt_tokens: 5, completion_tokens: 2 } };

/** Each request with the upstream's replies, and the figures that must count it. */
// biome-ignore format: a table reads best with one request to a line
const HOUR = [
  ["/v1/messages", CLAUDE, [claudeSays("end_turn")], ["protected"]],
  ["/v1/messages", CLAUDE, [claudeSays("pause_turn"), claudeSays("end_turn")], ["protected", "rescued", "rescued:pause"]],
  ["/v1/messages", CLAUDE, [resetAfter(begin), claudeSays("end_turn")], ["protected", "rescued", "rescued:new_attempt"]],
  ["/v1/messages", CLAUDE, [status(401, {})], ["refused"]],
  ["/v1/messages/count_tokens", asking(), [], []],
  ["/agent/invocations", AGENT, [stream(...FIRST_LEG), stream(...LAST_LEG)], ["protected", "rescued", "rescued:checkpoint"]],
  ["/agent/invocations", AGENT, [stream(...FIRST_LEG), status(403, {})], ["protected", "failed"]],
  [OPENAI, RESPONSE, [cutAfter(created), stream(completed)], ["protected", "rescued", "rescued:reattach"]],
  [OPENAI, RESPONSE, [stream(created, completed)], ["protected"]],
  [OPENAI, RESPONSE, [stream(...responseEvents())], ["unprotected:background_ignored"]],
  [CHAT, chat(), [cutAfter(chunk({ content: "The lake" })), stream(chunk({ content: "The lake is large." }), chunk({}, "stop"), USAGE, DONE)], ["protected", "rescued", "rescued:seam"]],
  [CHAT, chat({ model: "old" }), [status(400, { error: { message: "context length" } }), stream(...CHAT_ANSWER, USAGE, DONE)], ["protected", "rescued", "rescued:fallback"]],
  [CHAT, chat({ stream: false }), [], []],
  [CHAT, chat({ stream: false }), [], []],
  [CHAT, chat({ n: 2 }), [], []],
];

const WHOLE_HOUR = {
  protected: 9,
  rescued: 6,
  failed: 1,
  refused: 1,
  unprotected: 4,
  rescues: { fallback: 1, seam: 1, new_attempt: 1, reattach: 1, pause: 1, checkpoint: 1 },
  reasons: {
    not_streaming: { requests: 2, runs: 0 },
    several_choices: { requests: 1, runs: 0 },
    background_ignored: { requests: 1, runs: 1 },
  },
  // Four whole messages and a broken one, three responses, and two completions.
  tokens: { total: 4 * 110 + 100 + 3 * 33 + 2 * 7, extra: 100 },
  // The agent's three legs, and the completion that broke.
  unreported: { total: 4, extra: 1 },
};

function movableClock() {
  const realNow = Date.now;
  // From the start of a minute, so that no window moves on while the test looks at it.
  let ahead = MINUTE - (realNow() % MINUTE);
  const spy = vi.spyOn(Date, "now").mockImplementation(() => realNow() + ahead);
  onTestFinished(() => spy.mockRestore());
  return (minutes) => {
    ahead += minutes * MINUTE;
  };
}

/** The sum of a metric's series that have this in their labels, over all replicas. */
async function metricOf(replicas, name, label = "") {
  const scrapes = await Promise.all(replicas.map(({ admin }) => clientOf(admin).call("GET", "/metrics")));
  return scrapes
    .flatMap(({ text }) => text.split("\n"))
    .filter((line) => line.startsWith(`throughline_${name}_total`) && line.includes(label))
    .reduce((sum, line) => sum + Number(line.split(" ")[1]), 0);
}

test("the figures equal what an hour of mixed traffic on two replicas did, and lead to its runs", async () => {
  const [{ upstream, send, env }, store] = await Promise.all([anyUpstream(), redis()]);
  const settings = onRedis(store, { ...env, ...PATIENT, THROUGHLINE_FALLBACKS: "old=new" });
  const replicas = await Promise.all([0, 1].map(() => gateway(upstream, settings)));
  const [a, b] = replicas;
  const pass = movableClock();
  const runsOf = {};
  for (const [at, [path, body, replies, figures]] of HOUR.entries()) {
    pass(3);
    const id = (await send(replicas[at % 2], path, body, replies)).get("x-throughline-response-id");
    for (const figure of figures) runsOf[figure] = [id, ...(runsOf[figure] ?? [])];
  }

  const metrics = ["protected", "rescued", "unprotected", "tokens", "extra_tokens", "unreported_attempts"];
  expect(await Promise.all(metrics.map((name) => metricOf(replicas, name)))).toEqual([9, 6, 4, 653, 100, 4]);
  expect(await metricOf(replicas, "unprotected", 'upstream="oai",reason="background_ignored"')).toBe(1);
  // Its counts must reach the store as it shuts down.
  await b.stop();
  const { hour, day } = await apiOf(a, "accounts");
  expect([hour, day]).toEqual([hour, day].map(({ since }) => ({ since, ...WHOLE_HOUR })));
  const listed = async (figure, since) =>
    (await apiOf(a, `runs?figure=${figure}&since=${since}`)).runs.map(({ id }) => id).sort();
  for (const [figure, ids] of Object.entries(runsOf))
    await expect.poll(() => listed(figure, hour.since), { message: figure }).toEqual(ids.toSorted());

  // The first two requests leave the hour. They were sent 42 and 39 minutes ago, and the third 36.
  pass(22);
  const later = await apiOf(a, "accounts");
  expect([later.hour.protected, later.hour.rescued, later.day]).toMatchObject([7, 5, WHOLE_HOUR]);
  const page = await visit(a.admin);
  const cell = (figure, window) => `#accounts [data-figure="${figure}"] .${window}`;
  await sees(page, cell("tokens", "day"), "100+ of 653+");
  await sees(page, "#caveat", "reported no tokens: 4 (1 extra) in the last hour");
  await sees(page, '[data-figure="unprotected:not_streaming"]', REMEDIES.not_streaming);
  for (const [window, count] of [
    ["hour", 5],
    ["day", 6],
  ]) {
    await sees(page, cell("rescued", window), String(count));
    await page.click(`${cell("rescued", window)} a`);
    await page.waitForURL(new RegExp(`since=${later[window].since}`));
    await expect.poll(async () => (await rowsOn(page)).sort()).toEqual(runsOf.rescued.slice(0, count).sort());
  }
  await sees(page, "#tally", "Runs rescued since");
  const phone = await visit(a.admin, PHONE);
  await sees(phone, cell("failed", "hour"), "1");
  expect(
    await phone
      .locator("html, #accounts > div")
      .evaluateAll((all) => all.filter((one) => one.scrollWidth > one.clientWidth).length),
  ).toBe(0);

  pass(60);
  expect(await apiOf(a, "accounts")).toMatchObject({
    hour: { protected: 0, unprotected: 0 },
    day: WHOLE_HOUR,
  });
  pass(23 * 60);
  expect((await apiOf(a, "accounts")).day).toMatchObject({ protected: 0, tokens: { total: 0 } });
  const keys = await store.client.keys("*:tally:*");
  expect(Math.min(...(await Promise.all(keys.map((key) => store.client.pttl(key)))))).toBeGreaterThan(0);
});

test("a flush whose reply is lost counts once, and counts outlast an outage of Redis", async () => {
  const [{ upstream, send, env }, store] = await Promise.all([anyUpstream(), redis()]);
  let network = "up";
  const link = await redisBehind(store, (bytes, direction, client) => {
    const isFlush = direction === "up" && bytes.includes("passed:");
    if (network === "flaky" && isFlush) client.losesReply = true;
    if (network !== "away" && !(direction === "down" && client.losesReply)) return true;
    network = "away";
    client.destroy();
    return false;
  });
  const [a, b] = await Promise.all(
    [link, store].map((at) => gateway(upstream, onRedis(at, { ...env, ...PATIENT }))),
  );
  const seenBy = async (replica) => {
    const { onlyHere, hour } = await apiOf(replica, "accounts");
    return [hour.unprotected, onlyHere];
  };
  await send(b, CHAT, chat({ n: 2 }));
  await send(a, CHAT, chat({ n: 2 }));
  network = "flaky";
  expect([await seenBy(a), await seenBy(b)]).toEqual([
    [1, true],
    [2, false],
  ]);
  const keyed = await send(a, CHAT, chat(), [], { "idempotency-key": "k" });
  expect([keyed.get("x-throughline-unprotected"), await seenBy(a)]).toEqual(["store_away", [2, true]]);
  network = "up";
  await expect.poll(() => seenBy(a)).toEqual([3, false]);
  expect(await seenBy(b)).toEqual([3, false]);
});

test("an unprotected request is told why, through an edge too, and each reason is logged once a minute", async () => {
  const { upstream, send, env } = await anyUpstream();
  const limits = {
    THROUGHLINE_MAX_BODY_SIZE: "2KiB",
    THROUGHLINE_MAX_JSON_DEPTH: "16",
    THROUGHLINE_ENDPOINTS: "big,claude",
  };
  const [proxy, strict] = await Promise.all([
    gateway(upstream, { ...env, ...limits }),
    gateway(upstream, { ...env, THROUGHLINE_PROTOCOLS: "responses", THROUGHLINE_BACKGROUND: "if-stored" }),
  ]);
  const edge = await edgeTo(proxy);
  const deep = JSON.parse(`${"[".repeat(20)}${"]".repeat(20)}`);
  const refusesBackground = [status(400, { error: { message: "No background here." } })];
  // biome-ignore format: a table reads best with one request to a line
  const cases = [
    ["bypass", edge, CHAT, chat(), [], { "x-throughline-bypass": "true" }],
    ["signed", proxy, "/v1/messages", CLAUDE, [], { authorization: "AWS4-HMAC-SHA256 Credential=a" }],
    ["protocol_off", strict, CHAT, chat()],
    ["no_evidence", strict, OPENAI, RESPONSE],
    ["endpoint_not_listed", proxy, "/serving-endpoints/other/invocations", AGENT],
    ["endpoint_not_listed", proxy, CHAT, chat({ model: "other" })],
    ["unrecognised", proxy, CHAT, { model: "big" }],
    ["not_streaming", proxy, OPENAI, { ...RESPONSE, stream: false, store: false }],
    ["speech", proxy, CHAT, chat({ modalities: ["audio"] })],
    ["stored_completion", proxy, CHAT, chat({ store: true })],
    ["upstream_state", proxy, OPENAI, { ...RESPONSE, store: false, conversation: "c" }],
    ["own_background", edge, OPENAI, { ...RESPONSE, background: true }],
    ["too_large", proxy, CHAT, chat({ user: "x".repeat(3000) })],
    ["too_deep", proxy, CHAT, chat({ deep })],
    ["unreadable_encoding", proxy, CHAT, chat(), [], { "content-encoding": "gzip" }],
    ["upstream_refused", proxy, OPENAI, RESPONSE, refusesBackground],
    ["upstream_refused", edge, OPENAI, RESPONSE, refusesBackground],
    [null, proxy, "/v1/messages/count_tokens", asking()],
    [null, proxy, "/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict", asking()],
    [null, proxy, "/v1/threads/t/messages", { role: "user", content: "Q" }],
    [null, proxy, "/serving-endpoints/big/invocations", { input: ["to be embedded"] }],
  ];
  const told = [];
  for (const [, ...request] of cases) told.push((await send(...request)).get("x-throughline-unprotected"));
  expect(told).toEqual(cases.map(([reason]) => reason));
  expect(await metricOf([proxy, strict], "unprotected")).toBe(told.filter(Boolean).length);

  const forPages = status(
    200,
    {},
    { "access-control-allow-origin": "*", "access-control-expose-headers": "request-id" },
  );
  const repeat = () => send(proxy, CHAT, chat({ store: true }), [forPages], { origin: "https://app.test" });
  const lines = () => proxy.logs.filter(({ reason }) => reason === "stored_completion");
  expect((await repeat()).get("access-control-expose-headers")).toBe("request-id, x-throughline-unprotected");
  expect(lines()).toMatchObject([{ remedy: REMEDIES.stored_completion }]);
  movableClock()(1);
  await repeat();
  expect(lines()).toHaveLength(2);
  // With no Redis, the page has this process's own tally.
  expect((await apiOf(proxy, "accounts")).hour.reasons.stored_completion.requests).toBe(3);
});

test("a replica that has no slot or no memory for a request says which", async () => {
  const { upstream, send } = await anyUpstream();
  const memoryBudget = new MemoryBudget(1024 * 1024);
  const proxy = await gateway(upstream, { THROUGHLINE_MAX_RUNS: "1" }, { memoryBudget });
  const reasonFor = async (user) =>
    (await send(proxy, CHAT, chat({ user }))).get("x-throughline-unprotected");
  const taken = memoryBudget.take(memoryBudget.bytes * 0.9);
  expect(await reasonFor("first")).toBe("no_memory");
  taken.release();
  const asked = gate();
  const running = send(proxy, CHAT, chat(), [asked.open]);
  const response = await asked.opened;
  expect(await reasonFor("second")).toBe("no_slot");
  stream(...CHAT_ANSWER, DONE)(response);
  expect((await running).has("x-throughline-unprotected")).toBe(false);
});

test("spans have the model, the response's id and the usage, and no content", async () => {
  const [{ upstream, send }, collector] = await Promise.all([anyUpstream(), scripted(status(200, {}))]);
  const proxy = await gateway(upstream, {
    UPSTREAM_KIND: "anthropic",
    OTEL_EXPORTER_OTLP_ENDPOINT: collector.url,
  });
  await send(proxy, "/v1/messages", CLAUDE, [claudeSays("end_turn")]);
  await proxy.stop();
  const spans = collector.requests.flatMap(({ body }) => body.resourceSpans[0].scopeSpans[0].spans);
  const genAiOf = ({ attributes }) =>
    Object.fromEntries(
      attributes.flatMap(({ key, value }) =>
        key.startsWith("gen_ai.") ? [[key.slice(7), Object.values(value)[0]]] : [],
      ),
    );
  const both = {
    "operation.name": "chat",
    "provider.name": "anthropic",
    "request.model": "claude",
    "response.id": "msg",
  };
  expect(spans.map(genAiOf)).toEqual([
    { ...both, "usage.input_tokens": 100, "usage.output_tokens": 10 },
    both,
  ]);
  expect(JSON.stringify(spans)).not.toMatch(/private|Yes/);
});
