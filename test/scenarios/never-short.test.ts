/** Whatever an upstream sends, a run that is called completed is whole. */
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { SWITCHES } from "../../src/simulator/supervisor/switches.ts";
import { ask, collect, DELTA, saidIn } from "../support/client.ts";
import {
  call,
  checkpoint,
  cutAfter,
  DONE,
  delta,
  done,
  FIRST_LEG,
  gateway,
  LAST_LEG,
  message,
  openaiOf,
  scripted,
  sse,
  stage,
  streaming,
} from "../support/stage.ts";

const PLAIN = ask("Q3?", { stream: false });
const STRICT = { "x-throughline-dialect": "openai" };
const REQUEST = { model: "agent", input: "Q3?" };
const ONE = done(message("one", "m1"));
const CREATED = { type: "response.created", response: {} };
const body = (text) => (response) => streaming(response).end(text);
const chat = (delta, finish_reason = null, index = 0) => ({ choices: [{ index, delta, finish_reason }] });
const deltasOf = ({ events }) =>
  events.flatMap((event) => (event.type === DELTA ? event.delta : [])).join("");

/** The outcome for each kind of client: what it was told, or its error. */
async function outcomes(...legs) {
  const ways = [[ask()], [ask(), STRICT], [PLAIN]].map(async (request) => {
    const answer = await (await gateway(await scripted(...legs))).post(...request);
    if (request[0].stream) return answer.error?.message ?? saidIn(answer.items);
    return answer.json.message ?? saidIn(answer.json.output);
  });
  return Promise.all(ways);
}

test.each([
  ["half a frame", body(`${sse(ONE)}data: {"type":"response.output_te`)],
  ["half a field's name", body(`${sse(ONE)}da`)],
  ["a frame that has only its name", body(`${sse(ONE)}event: response.output_text.delta\n`)],
  ["a frame whose JSON is cut", [ONE, '{"type":"response.output_item.done","item":{"error', DONE]],
  [
    "an event that lost its field's name",
    body(`${sse(ONE)}${JSON.stringify(done(message("lost")))}\n\n${sse(DONE)}`),
  ],
  ["words that are no event", [ONE, "and then", DONE]],
  ["a list in place of an event", [ONE, [done(message("lost"))], DONE]],
  ["a done event with no item", [ONE, done("lost"), DONE]],
  ["a delta that is no text", [ONE, delta({ text: "lost" }), DONE]],
  ["half a call and [DONE]", [ONE, { type: "response.output_item.added", item: call("c") }, DONE]],
  ["half a message of a lifecycle and [DONE]", [CREATED, ONE, delta("ha"), DONE]],
  [
    "a call that a later message leaves half done",
    [{ type: "response.output_item.added", item: call("c") }, ONE, DONE],
  ],
  ["reasoning that a lifecycle never follows up", [CREATED, ONE, done({ type: "reasoning", id: "r" }), DONE]],
  ["a lifecycle with no terminal event", [CREATED, ONE]],
  ["a Supervisor's step and no more", [{ ...ONE, step: 1 }]],
])("a leg that ends in %s is interrupted, and no fragment reaches a client", async (_, leg) => {
  expect(await outcomes(leg, LAST_LEG)).toEqual(Array(3).fill(["one", "two"]));
  const proxy = await gateway(await scripted(leg, LAST_LEG));
  const { data, response } = await openaiOf(proxy)
    .responses.create({ ...REQUEST, stream: true })
    .withResponse();
  const live = await collect(data);
  const id = response.headers.get("x-throughline-response-id");
  expect(await collect(openaiOf(proxy).responses.retrieve(id, { stream: true }))).toEqual(live);
});

test("a message that began after the checkpoint is not called whole by a reset", async () => {
  const upstream = await scripted(cutAfter(ONE, done(checkpoint()), delta("ha")), LAST_LEG);
  expect(saidIn((await (await gateway(upstream)).post(PLAIN)).json.output)).toEqual(["one", "two"]);
});

test("a follow-up with only events of an unknown type proves no ending", async () => {
  const legs = [[ONE, done(checkpoint())], [{ type: "ping" }, { type: "status", text: "busy" }], LAST_LEG];
  expect(await outcomes(...legs)).toEqual(Array(3).fill(["one", "two"]));
});

describe.each([
  ["half a message", delta("ha")],
  ["a finished message", ONE],
])("after %s,", (_, before) => {
  test.each([
    { detail: "boom" },
    { detail: [{ msg: "boom" }] },
    { object: "error", message: "boom" },
    { message: "boom" },
    { errors: [{ title: "boom" }] },
    { errorMessage: "boom" },
    { error: { reason: "boom" } },
    { status: "failed", why: "boom" },
    { code: 503, info: "boom" },
    { success: false, info: "boom" },
    { code: "RESOURCE_EXHAUSTED", info: "boom" },
    { type: "system", message: "Internal Server Error: boom" },
    { type: "status", data: { error: "boom" } },
    delta("", "m", { error: { message: "boom" } }),
    done({ ...message("ha"), status: "failed", error: { message: "boom" } }),
    { choices: [{ delta: {}, error: { message: "boom" } }] },
    { type: "response.completed", response: { output: [], error_code: "INTERNAL", message: "boom" } },
    done({ type: "error", message: "boom" }),
    { fault: { string: "boom" } },
    { type: "overloaded_error", message: "boom" },
    { type: "about:blank", status: 500, title: "boom" },
    { type: "response.aborted", reason: "boom" },
    { type: "response.completed", response: { status: "completed", error: { message: "boom" } } },
    { object: "response", status: "failed", error: { message: "boom" }, output: [] },
    "Internal Server Error: boom",
  ])("%j and [DONE] is a failure that carries its words", async (error) => {
    expect(await outcomes([before, error, DONE])).toEqual(Array(3).fill(expect.stringContaining("boom")));
  });

  test.each(['{"error":"boom"}\n\n', "error: boom\n\n", "<h1>502 Bad Gateway boom</h1>\n"])(
    "the bare line %j is one too",
    async (line) => {
      const leg = body(sse(before) + line + sse(DONE));
      expect(await outcomes(leg)).toEqual(Array(3).fill(expect.stringContaining("boom")));
    },
  );
});

test("half a message is not made whole by [DONE] after an event of no known form", async () => {
  expect(await outcomes([delta("ha"), { oops: "boom" }, DONE])).toEqual(
    Array(3).fill(expect.stringContaining("boom")),
  );
});

test.each([
  { type: "keepalive", sequence_number: 1 },
  { type: "custom.metrics", took: 3 },
  { type: "response.custom.note", message: "hello" },
  { trace_id: "tr-1" },
  { usage: { total_tokens: 3 } },
  { status: "done", message: "Stream complete" },
  {},
  "ping",
  "[KEEP-ALIVE]",
  { title: "Sources", urls: ["a"] },
  { type: "citation", quote: "Error rates fell." },
  { type: "limits", timeout_ms: 30_000 },
  { type: "response.progress.delta", delta: "100%" },
])("%j is harmless, anywhere", async (event) => {
  const leg = [event, ONE, event, delta("two"), done(message("two")), event, DONE];
  expect(await outcomes(leg)).toEqual(Array(3).fill(["one", "two"]));
});

test.each([
  [delta("")],
  [done(message("ha"))],
  [{ type: "response.completed", response: { output: [message("ha")] } }],
])("an error in mid-message stands, though %j follows", async (closing) => {
  const leg = [delta("ha"), { type: "server_error", message: "boom" }, closing, DONE];
  expect(await outcomes(leg)).toEqual(Array(3).fill("boom"));
});

test.each([
  ": bye\n",
  "event: done\n",
  "event: done\ndata: done\n\n",
  "data: null\n\n",
  "[DONE]\n\n",
  sse({ message: "Bye" }),
])("%j after a terminal event repeats nothing", async (trailer) => {
  const leg = body(sse(CREATED, ONE, { type: "response.completed", response: {} }) + trailer);
  expect(await outcomes(leg, LAST_LEG)).toEqual(Array(3).fill(["one"]));
});

test("a follow-up that brings only [DONE] is asked for again, since its checkpoint promised more", async () => {
  expect(await outcomes(FIRST_LEG, [DONE], LAST_LEG)).toEqual(Array(3).fill(["one", "two"]));
});

test("a note of trouble is harmless if the agent goes on", async () => {
  const leg = body(
    `${sse(ONE, { type: "tool_error", message: "No rows." }, { result: "ok" }, "17")}vendor: 7\n\n${sse(...LAST_LEG)}`,
  );
  expect(await outcomes(leg)).toEqual(Array(3).fill(["one", "two"]));
});

test("a keep-alive is relayed, but not under a number of the run's", async () => {
  const upstream = await scripted([ONE, { type: "keepalive", sequence_number: 1 }, ...LAST_LEG]);
  const { events } = await (await gateway(upstream)).post();
  expect([events[1], events[2].sequence_number]).toEqual([{ type: "keepalive" }, 1]);
});

test.each([
  ...SWITCHES.prelude.options.flatMap((prelude) =>
    SWITCHES.label.options.map((label) => ({ prelude, label })),
  ),
  { prelude: "bom", label: "none", splitBytes: 1, steps: 3 },
  ...["gzip", "deflate", "br"].map((encoding) => ({ encoding, label: "none" })),
  ...SWITCHES.tearForm.options.flatMap((tearForm) => [1, 4].map((tearStep) => ({ tearForm, tearStep }))),
  { encoding: "gzip", tearStep: 2 },
  { lifecycle: "full", recap: "new-ids", reasoning: true },
  { lifecycle: "full", recap: "late-items" },
  { reasoning: true },
])("the simulator with %j gives the whole answer", async (switches) => {
  const { upstream, proxy } = await stage(switches);
  const helper = await openaiOf(proxy, { defaultHeaders: STRICT }).responses.stream(REQUEST).finalResponse();
  const { id, items } = await proxy.post();
  expect(saidIn(items).sort()).toEqual(upstream.whole().sort());
  const outputs = [helper.output, (await proxy.retrieve(id)).json.output];
  expect(outputs.map(saidIn)).toEqual([upstream.whole(), upstream.whole()]);
});

describe("a compressed", () => {
  test("refusal is read, whether it is relayed or quoted", async () => {
    for (const refuseOn of SWITCHES.refuseOn.options) {
      const { proxy } = await stage({ encoding: "gzip", refuseStatus: 500, refuseOn });
      expect((await proxy.post(PLAIN)).json.message).toBe("The endpoint said no.");
    }
  });

  test.each(["end", "destroy"])("stream that is cut (%s) keeps what it had brought", async (how) => {
    const cut = (response) => {
      response.writeHead(200, { "content-type": "text/event-stream", "content-encoding": "gzip" });
      response.write(gzipSync(sse(ONE)).subarray(0, -8), () => response[how]());
    };
    expect(await outcomes(cut, LAST_LEG)).toEqual(Array(3).fill(["one", "two"]));
  });

  test("stream that makes no sense fails after one request", async () => {
    const upstream = await scripted((response) =>
      response.writeHead(200, { "content-encoding": "deflate" }).end("nonsense"),
    );
    expect([(await (await gateway(upstream)).post()).json.error.code, upstream.requests.length]).toEqual([
      "upstream_invalid_response",
      1,
    ]);
  });

  test("stream is held to the limit on an event once unpacked", async () => {
    const bomb = (response) =>
      response.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync(`data: ${"x".repeat(9_000_000)}`));
    const proxy = await gateway(await scripted(bomb), { THROUGHLINE_MAX_EVENT_SIZE: "1MiB" });
    expect((await proxy.post()).error.code).toBe("event_too_large");
  });
});

test.each([
  ["a response that is still in progress", [FIRST_LEG], { status: "in_progress", output: [] }],
  ["a checkpoint in another format", [], [ONE, done(checkpoint())]],
])("a reply of %s is no ending", async (_, before, json) => {
  const upstream = await scripted(...before, (response) => response.end(JSON.stringify(json)));
  expect((await (await gateway(upstream)).post(PLAIN)).json.error.code).toBe("upstream_invalid_response");
});

describe("chat chunks", () => {
  test.each(["text", "parts"])("whose content is %s give the text", async (form) => {
    const { upstream, proxy } = await stage({ chat: form });
    const answers = [(await proxy.post(PLAIN)).json.output, (await proxy.post(ask(), STRICT)).items];
    expect(answers.map(saidIn)).toEqual(Array(2).fill(upstream.whole().slice(-1)));
  });

  test.each([
    ["a tool call", chat({ tool_calls: [{ id: "c" }] })],
    ["a refusal", chat({ refusal: "No." })],
    ["an image", chat({ content: [{ type: "image_url", image_url: "x" }] })],
    ["a second choice", chat({ content: "b" }, null, 1)],
    ["text in another field", { token: "b" }],
  ])("with %s fail a client that cannot be given it, and reach one that can", async (_, chunk) => {
    const leg = [chat({ content: "a" }), chunk, chat({}, "stop"), DONE];
    const cannot = expect.stringContaining("cannot");
    expect((await outcomes(leg)).slice(1)).toEqual([cannot, cannot]);
    expect((await (await gateway(await scripted(leg))).post()).text).toBe(sse(...leg));
  });

  test("that end with the whole message have it once", async () => {
    const leg = [
      chat({ content: "H", index: 1 }),
      { choices: [{ message: { content: "Hi" }, finish_reason: "stop" }] },
    ];
    expect((await outcomes(leg)).slice(1)).toEqual([["Hi"], ["Hi"]]);
  });

  test.each([
    ["length", "max_output_tokens"],
    ["abort", "unknown_finish_reason"],
  ])("that stop for %s are incomplete", async (finish, reason) => {
    const leg = [chat({ content: "a" }, finish), DONE];
    const proxy = await gateway(await scripted(leg));
    const expected = { status: "incomplete", incomplete_details: { reason } };
    expect([(await proxy.post(PLAIN)).json, (await proxy.post()).text]).toMatchObject([
      expected,
      sse(...leg),
    ]);
  });

  test("that break off are asked for again, unless the client has had them as they came", async () => {
    expect(await outcomes([chat({ content: "ha" })], [chat({ content: "half" }, "stop")])).toEqual([
      expect.stringContaining("interrupted"),
      ["half"],
      ["half"],
    ]);
  });
});

test("text that comes only in output_text.done is kept", async () => {
  const textDone = (text, item_id) => ({ type: "response.output_text.done", item_id, text });
  const upstream = await scripted([delta("o", "a"), textDone("one", "a"), textDone("two", "b"), DONE]);
  expect(saidIn((await (await gateway(upstream)).post(PLAIN)).json.output)).toEqual(["one", "two"]);
});

test("a refusal that no item finishes is not passed off as an empty answer", async () => {
  const leg = [{ type: "response.refusal.delta", item_id: "m", delta: "No." }, DONE];
  expect((await outcomes(leg)).slice(1)).toEqual(Array(2).fill(expect.stringContaining("cannot")));
});

test("a last message that the upstream calls incomplete makes the run so", async () => {
  const upstream = await scripted([done({ ...message("ha"), status: "incomplete" }), DONE]);
  expect((await (await gateway(upstream)).post(PLAIN)).json.status).toBe("incomplete");
});

test("deltas that name no part are not told again for a message of several", async () => {
  const content = ["one ", "two"].map((text) => ({ type: "output_text", text }));
  const upstream = await scripted([delta("one t"), done({ ...message(""), content }), DONE]);
  expect(deltasOf(await (await gateway(upstream)).post(ask(), STRICT))).toBe("one two");
});

test.each([
  ["sparse", "upstream"],
  ["sparse", "openai"],
  ["full", "upstream"],
])(
  "after a break that follows a finished message, a paragraph begins (%s, %s)",
  async (lifecycle, dialect) => {
    let said = 0;
    const beforeEvent = (event, { response }) =>
      void (event.item?.type === "function_call" && said++ === 0 && response.destroy());
    const { upstream, proxy } = await stage(
      { lifecycle, steps: 1, beforeEvent },
      { THROUGHLINE_DIALECT: dialect },
    );
    const answer = await proxy.as("ada").post();
    const [say, , whole] = upstream.whole();
    expect(deltasOf(answer)).toBe(`${say}\n\n${whole}`);
    const { responses } = openaiOf(proxy);
    const sparse = lifecycle === "sparse" && dialect === "upstream";
    const final = await (sparse
      ? responses.retrieve(answer.id)
      : responses.stream({ response_id: answer.id }).finalResponse());
    expect(saidIn(final.output)).toEqual(upstream.whole());
  },
);
