/** Streams that no Supervisor is known to send, but other agents behind the same gateway do. */
import { expect, test } from "vitest";
import { ask, saidIn } from "../support/client.ts";
import {
  call,
  checkpoint,
  cutAfter,
  DONE,
  delta,
  done,
  FIRST_LEG,
  gate,
  gateway,
  LAST_LEG,
  message,
  openaiOf,
  scripted,
  sse,
  status,
} from "../support/stage.ts";

const PLAIN = ask("Q3?", { stream: false });
const completed = (output, more) => ({ type: "response.completed", response: { output, ...more } });
const added = (item) => ({ type: "response.output_item.added", item });
const labelled = (headers, body) => (response) => response.writeHead(200, headers).end(body);
const approval = { type: "mcp_approval_request", id: "a1", name: "send", arguments: "{}" };

test.each([
  [
    "a checkpoint with no type",
    [[{ item: message("one") }, { item: checkpoint() }, DONE], LAST_LEG],
    ["one", "two"],
  ],
  [
    "a checkpoint that is only ever added",
    [[done(message("one")), added(checkpoint()), DONE], LAST_LEG],
    ["one", "two"],
  ],
  [
    "a stream labelled as plain text",
    [labelled({ "content-type": "text/plain" }, sse(...FIRST_LEG)), LAST_LEG],
    ["one", "two"],
  ],
  ["an answer that only the terminal event has", [[done(call("c")), completed([message("one")])]], ["one"]],
  [
    "two terminal events with an item each",
    [[completed([message("one")]), completed([message("two")])]],
    ["one", "two"],
  ],
  ["a terminal event that finishes a message", [[delta("o"), completed([message("one")])]], ["one"]],
  [
    "a terminal event that rewords a message",
    [[done(message("one")), completed([message("One.")])]],
    ["One."],
  ],
  [
    "a response object as an untyped event",
    [[{ object: "response", output: [message("one")] }, DONE]],
    ["one"],
  ],
  [
    "chat-agent chunks with no [DONE]",
    [[{ delta: { content: "o" } }, { delta: { content: "ne" } }]],
    ["one"],
  ],
  [
    "a new id on every delta",
    [[delta("o", "1"), delta("n", "2"), delta("e", "3"), done(message("one")), DONE]],
    ["one"],
  ],
  [
    "footnotes in a done message with no id",
    [[delta("A. B."), done({ ...message("A.[^1] B."), id: undefined }), DONE]],
    ["A.[^1] B."],
  ],
  [
    "an id used again while its deltas are open",
    [[delta("one"), done(call("c")), done(message("two")), DONE]],
    ["one", "two"],
  ],
  ["text that comes only when its item is added", [[added(message("one")), DONE]], ["one"]],
  [
    "an event of an unknown type within an item",
    [[delta("one"), { type: "response.custom.progress", item_id: "m" }, DONE]],
    ["one"],
  ],
  [
    "half a message after a terminal event",
    [[done(message("one")), completed([]), delta("ha", "b")], LAST_LEG],
    ["one", "two"],
  ],
])("%s gives the whole answer, once", async (_, legs, said) => {
  const upstream = await scripted(...legs, ...legs);
  const proxy = await gateway(upstream);
  expect(saidIn((await proxy.post(PLAIN)).json.output)).toEqual(said);
  const strict = openaiOf(proxy, { defaultHeaders: { "x-throughline-dialect": "openai" } });
  expect(
    saidIn((await strict.responses.stream({ model: "agent", input: "Q3?" }).finalResponse()).output),
  ).toEqual(said);
  expect(upstream.requests).toHaveLength(2 * legs.length);
});

test("events that make up no response are streamed once, and are an error for a client that does not stream", async () => {
  const upstream = await scripted([{ token: "one" }]);
  const proxy = await gateway(upstream);
  expect((await proxy.post()).events).toEqual([{ token: "one" }]);
  expect([(await proxy.post(PLAIN)).json.error.code, upstream.requests.length]).toEqual([
    "upstream_invalid_response",
    2,
  ]);
});

test("JSON with no label is relayed, and a stream in an unknown encoding is refused, each after one request", async () => {
  const packed = labelled(
    { "content-type": "text/event-stream", "content-encoding": "zstd" },
    "\u0001\u0002",
  );
  const proxy = await gateway(await scripted(labelled({}, '{"a":1}'), packed, LAST_LEG));
  expect([(await proxy.post()).text, (await proxy.post()).json.message]).toEqual([
    '{"a":1}',
    expect.stringContaining("compressed"),
  ]);
});

test("a JSON reply that comes after the 200 has gone is still relayed", async () => {
  const late = gate();
  const upstream = await scripted(async (response) => status(200, await late.opened)(response));
  const answer = await (await gateway(upstream, { THROUGHLINE_COMMIT_AFTER: "10ms" })).start(PLAIN);
  late.open({ predictions: [1] });
  expect([(await answer.ended).json, answer.whole]).toEqual([{ predictions: [1] }, true]);
});

test("a reset after an approval request ends the run, with nothing half done called whole", async () => {
  const proxy = await gateway(
    await scripted(cutAfter(done(message("one", "a1")), done(approval), done(call("c")), delta("ha"))),
  );
  const { json } = await proxy.post(PLAIN);
  expect([json.status, saidIn(json.output), json.output.at(-1).output]).toEqual([
    "completed",
    ["one"],
    expect.stringMatching(/interrupted/),
  ]);
  // The client answers by this id, so it is the message that gives way.
  expect(json.output.slice(0, 2).map((item) => item.id)).toEqual(["a1_0", "a1"]);
});

test.each([
  ["inside response.completed", (response) => [completed([], response), DONE]],
  ["before a reset", (response) => cutAfter({ type: "response.incomplete", response })],
])("the upstream's word that a response is incomplete stands, %s", async (_, leg) => {
  const response = { status: "incomplete", incomplete_details: { reason: "content_filter" } };
  expect((await (await gateway(await scripted(leg(response), LAST_LEG))).post(PLAIN)).json).toMatchObject(
    response,
  );
});

test("an error keeps the item that it rides on, and its words when it comes as a 200", async () => {
  const error = { error_code: "BAD", message: "No." };
  const proxy = await gateway(
    await scripted([done(message("one"), { databricks_output: { error } })], FIRST_LEG, status(200, error)),
  );
  for (const answer of [await proxy.post(), await proxy.post()]) {
    expect([saidIn(answer.items), answer.error.message]).toEqual([["one"], "No."]);
  }
});

test("the traces that ride on checkpoints are kept up to a bound", async () => {
  const leg = [
    done(message("one")),
    done(checkpoint(), { databricks_output: { trace: "x".repeat(7_000_000) } }),
    DONE,
  ];
  const { json } = await (await gateway(await scripted(leg, leg, leg, LAST_LEG))).post(PLAIN);
  expect(json.throughline.legs.map((one) => Object.keys(one.databricks_output ?? {}))).toEqual([
    ["trace"],
    ["trace"],
    ["omitted"],
    [],
  ]);
});

test("a done event that carries a failed response fails the run in the upstream's words", async () => {
  const response = { status: "failed", error: { message: "No." } };
  const proxy = await gateway(await scripted([done(message("one"), { response })]));
  expect((await proxy.post()).error).toMatchObject({ code: "upstream_error", message: "No." });
});
