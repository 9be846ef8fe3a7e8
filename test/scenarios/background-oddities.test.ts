/** Streams and polls that the simulator does not give, but a server of this kind may. */
import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { ASKING, deltasIn, eventsOf, isBreak, KIND, openaiAt } from "../support/background.ts";
import { collect } from "../support/client.ts";
import { DONE, delta, gateway, scripted } from "../support/stage.ts";

const part = (text) => ({ type: "output_text", text, annotations: [] });
const message = (id, text, status = "completed") => ({
  type: "message",
  id,
  role: "assistant",
  status,
  content: [part(text)],
});
const call = (call_id, id) => ({ type: "function_call", id, call_id, name: "f", arguments: "{}" });
const response = (status, output = []) => ({ id: "resp_1", object: "response", status, output });

const CREATED = { type: "response.created", response: response("queued") };
const added = (output_index, item) => ({ type: "response.output_item.added", output_index, item });
const done = (output_index, item) => ({ type: "response.output_item.done", output_index, item });
const begun = (output_index, item_id, delta) => [
  added(output_index, { ...message(item_id, "", "in_progress"), content: [] }),
  { type: "response.content_part.added", output_index, item_id, content_index: 0, part: part("") },
  { type: "response.output_text.delta", output_index, item_id, content_index: 0, delta },
];
const doneIn = (events) => events.flatMap(({ type, item }) => (type.endsWith("item.done") ? item : []));

/** The create brings these events, streaming again is refused, and a poll has this output. */
async function clientOf(events, output = []) {
  const server = createServer((request, reply) => {
    request.resume();
    if (request.method === "POST") {
      const numbered = events.map((event, at) => ({ ...event, response_id: "resp_1", sequence_number: at }));
      reply.writeHead(200, { "content-type": "text/event-stream" });
      reply.end(numbered.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
    } else {
      reply.writeHead(request.url.includes("stream=true") ? 400 : 200, {
        "content-type": "application/json",
      });
      reply.end(JSON.stringify(response("completed", output), null, 2).replaceAll("\n", "\r\n"));
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  return openaiAt(await gateway({ url: `http://127.0.0.1:${server.address().port}` }, KIND));
}

test.each([
  ["other ids", "a", "b"],
  ["no ids", "a", undefined],
  ["no ids, as the stream, but another member", undefined, undefined],
])("a poll with %s doubles no text", async (_, streamed, polled) => {
  const client = await clientOf(
    [
      CREATED,
      ...begun(0, streamed && `${streamed}0`, "One. "),
      done(0, message(streamed && `${streamed}0`, "One. ")),
      ...begun(1, streamed && `${streamed}1`, "Tw"),
    ],
    ["One. ", "Two."].map((text, at) => ({ ...message(polled && polled + at, text), phase: null })),
  );
  const events = await eventsOf(client);
  expect(deltasIn(events)).toBe("One. Two.");
  expect(doneIn(events).map(({ id }) => id)).toEqual([0, 1].map((at) => streamed && streamed + at));
});

test("parallel calls that share an id are each finished once", async () => {
  const calls = [call("x", "same"), call("y", "same")];
  const announced = calls.map((item, at) => added(at, { ...item, arguments: "" }));
  const events = await eventsOf(await clientOf([CREATED, ...announced, done(1, calls[1])], calls));
  expect(doneIn(events).map(({ call_id }) => call_id)).toEqual(["y", "x"]);
});

test("an item that a crash voided is not taken for its second try under the same id", async () => {
  const again = { type: "response.in_progress", response: response("in_progress") };
  const client = await clientOf([CREATED, ...begun(0, "a", "Fir"), again], [message("a", "Second.")]);
  expect(doneIn(await eventsOf(client)).at(-1)).toEqual(message("a", "Second."));
});

test("an item that a completed response still calls in progress is sent whole", async () => {
  const client = await clientOf([CREATED, ...begun(0, "a", "On")], [message("a", "One.", "in_progress")]);
  const events = await eventsOf(client);
  expect([deltasIn(events), doneIn(events).length]).toEqual(["One.", 1]);
});

test("a terminal event with an empty output loses no item", async () => {
  const completed = { type: "response.completed", response: response("completed") };
  const client = await clientOf([
    CREATED,
    ...begun(0, "a", "One."),
    done(0, message("a", "One.")),
    completed,
  ]);
  expect((await client.responses.create(ASKING)).output_text).toBe("One.");
});

test("a sparse stream whose deltas have another id than their message gives that message once", async () => {
  const whole = message("a", "One.");
  const delta = { type: "response.output_text.delta", item_id: "chunk", delta: "One." };
  const client = await clientOf([delta, done(undefined, whole)], [whole]);
  expect(doneIn(await eventsOf(client))).toEqual([whole]);
});

test("a client that does not stream gets nothing of an agent server's crashed try", async () => {
  const delta = { type: "response.output_text.delta", item_id: "a", delta: "Fir" };
  const client = await clientOf([delta, { type: "response.resumed" }], [message("b", "Second.")]);
  expect((await client.responses.create(ASKING)).output_text).toBe("Second.");
});

test("the helper reads a poll's refusal, parts and reasoning, and a resume by cursor has the same", async () => {
  const output = [
    { ...message("a", "One."), content: [part("One."), { type: "refusal", refusal: "No." }, part("Two.")] },
    {
      type: "reasoning",
      id: "r",
      status: null,
      summary: [],
      content: [{ type: "reasoning_text", text: "Hm" }],
    },
    { ...call("x", "c"), status: null },
  ];
  const client = await clientOf([CREATED, ...begun(0, "a", "On")], output);
  expect((await client.responses.stream(ASKING).finalResponse()).output).toMatchObject(output);
  const { data, response } = await client.responses.create({ ...ASKING, stream: true }).withResponse();
  const events = await collect(data);
  const again = await client.responses.retrieve(response.headers.get("x-throughline-response-id"), {
    stream: true,
  });
  expect([deltasIn(events), await collect(again)]).toEqual(["One.Two.", events]);
});

test("a completed poll that lacks the open text is a break", async () => {
  const client = await clientOf([CREATED, ...begun(0, "m", "Half")]);
  await expect(client.responses.create(ASKING)).rejects.toSatisfy(isBreak);
});

test("a sparse message that had only deltas is in the answer of a client that does not stream", async () => {
  const client = openaiAt(await gateway(await scripted([delta("Whole"), DONE]), KIND));
  expect((await client.responses.create(ASKING)).output_text).toBe("Whole");
});
