import { describe, expect, test } from "vitest";
import { ANSWER } from "../../src/simulator/responses/simulator.ts";
import {
  ASKING,
  backgroundStage,
  deltasIn,
  eventsOf,
  gistOf,
  holding,
  isBreak,
  openaiAt,
  WITH_TOOL,
} from "../support/background.ts";
import { rises, sequenceOf } from "../support/client.ts";
import { CHATS } from "../support/sdks.ts";

const AT_ONCE = 40;
/** A sample. `test/core/cuts.test.ts` makes the cut at every byte. */
const CUT_EVERY = 293;

const afterEveryEvent = () => ({ cutAfter: 1, how: "reset" });

/** Breaks each create as its `metadata` says. */
const asAsked = ({ body }) => body?.metadata?.fault && JSON.parse(body.metadata.fault);
const broken = (fault, request = ASKING) => ({ ...request, metadata: { fault: JSON.stringify(fault) } });

/** A poll shows neither how far a search had come, nor which of an item's fields were known at its start. */
const lasting = (gist) =>
  gist
    .filter(({ type }) => !type?.startsWith("response.web_search_call."))
    .map((event) =>
      event.type === "response.output_item.added" ? [event.output_index, event.item.type] : event,
    );

async function forEach(list, use) {
  const work = async () => {
    while (list.length > 0) await use(list.pop());
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
}

test.each(Object.keys(CHATS))(
  "with a reset after every event, %s gets both its turns from two creates",
  async (name) => {
    const { proxy, upstream } = await backgroundStage({ fault: afterEveryEvent });
    const say = CHATS[name](`${proxy.url}/v1`);
    expect([await say("Q"), await say("And?"), upstream.responses.length]).toEqual([ANSWER, ANSWER, 2]);
  },
);

test("the client has a foreground response's events, under the upstream's own id and numbers", async () => {
  const { client, direct, upstream } = await backgroundStage({
    fault: ({ body, method }) => (body?.background || method === "GET" ? afterEveryEvent() : undefined),
  });
  const events = await eventsOf(client);
  const [{ id, events: own }] = upstream.responses;
  expect(gistOf(events)).toEqual(gistOf(await eventsOf(direct)));
  expect(sequenceOf(events)).toEqual(sequenceOf(own.filter(({ type }) => !/queued|keepalive/.test(type))));
  expect(events[0].response).toMatchObject({ id, status: "in_progress", background: false });
});

test("a create that is cut after its first event gives the same, and one cut before is a break", async () => {
  const { client, upstream } = await backgroundStage({ fault: asAsked });
  const whole = gistOf(await eventsOf(client));
  const [{ sent }] = upstream.requests;
  const cuts = Array.from({ length: sent.length / CUT_EVERY }, (_, at) => at * CUT_EVERY);
  const creates = cuts.length + 1;
  await forEach(cuts, async (cutAt) => {
    const outcome = await eventsOf(client, broken({ cutAt, how: "reset" })).then(gistOf, (error) =>
      isBreak(error) ? "a break" : error,
    );
    expect(outcome, `cut at ${cutAt}`).toEqual(cutAt < sent.indexOf("\n\n") + 2 ? "a break" : whole);
  });
  expect(upstream.responses).toHaveLength(creates);
});

describe.each([
  ["text and reasoning", ASKING],
  ["a call's arguments", WITH_TOOL],
  ["an answer that is too long", { ...ASKING, input: "too long" }],
  ["an answer that fails", { ...ASKING, input: "fail" }],
])("in %s,", (_, request) => {
  test.each([false, true])(
    "a refusal to stream again after any event loses and doubles nothing (partial polls: %s)",
    async (pollShowsPartial) => {
      const { client, upstream } = await backgroundStage({
        fault: asAsked,
        streamsAgainFor: 0,
        pollShowsPartial,
        deltaMs: 2,
      });
      const whole = gistOf(await eventsOf(client, request));
      const cuts = upstream.responses[0].events.map((_, at) => at + 1);
      const creates = cuts.length + 1;
      await forEach(cuts, async (cutAfter) => {
        const stream = client.responses.stream(
          broken({ cutAfter, how: cutAfter % 2 ? "reset" : "end" }, request),
        );
        const events = [];
        for await (const { snapshot: _, ...event } of stream) events.push(structuredClone(event));
        expect(lasting(gistOf(events)), `cut after ${cutAfter}`).toEqual(lasting(whole));
        expect(rises(sequenceOf(events))).toBe(true);
      });
      expect(upstream.responses).toHaveLength(creates);
    },
  );
});

test("a stream that never shows its ending is ended by a poll beside it", async () => {
  const { client, upstream } = await backgroundStage(
    { hidesEnding: true },
    { THROUGHLINE_POLL_AFTER: "50ms" },
  );
  const events = await eventsOf(client);
  expect([deltasIn(events), events.at(-1).type]).toEqual([ANSWER, "response.completed"]);
  expect(upstream.requests.filter(({ path }) => path.includes("stream=true"))).toEqual([]);
});

test.each([2, 6, 13, 20, 24])(
  "Foundry's own crash after %i events voids the open item, and the helper reads on",
  async (crashAfter) => {
    const { client } = await backgroundStage({ flavour: "foundry", crashAfter, fault: afterEveryEvent });
    const stream = client.responses.stream(ASKING);
    const events = [];
    for await (const event of stream) events.push(structuredClone(event));
    const done = events.filter(({ type }) => type === "response.output_item.done");
    expect(done.map(({ output_index }) => output_index)).toEqual([...done.keys()]);
    expect(done.filter(({ item }) => item.status !== "incomplete").map(({ item }) => item.type)).toEqual([
      "reasoning",
      "web_search_call",
      "message",
    ]);
    expect(deltasIn(events.filter(({ output_index }) => output_index === done.length - 1))).toBe(ANSWER);
    expect([rises(sequenceOf(events)), (await stream.finalResponse()).status]).toEqual([true, "completed"]);
  },
);

describe("an agent server", () => {
  const flavour = "agent-server";
  const soon = () => ({ cutAfter: 3, how: "reset" });

  test("is read through its repeated first event and its odd cursors, on either path", async () => {
    const { client, direct, proxy, upstream } = await backgroundStage({
      flavour,
      fault: ({ body, method }) => (body?.background || method === "GET" ? soon() : undefined),
    });
    expect(gistOf(await eventsOf(client))).toEqual(gistOf(await eventsOf(direct)));
    expect((await client.responses.create(ASKING)).id).toBe(upstream.responses.at(-1).id);
    const body = JSON.stringify({ input: [{ role: "user", content: "Q" }], stream: true });
    const reply = await fetch(`${proxy.url}/invocations`, {
      method: "POST",
      headers: { "api-key": "k" },
      body,
    });
    expect(await reply.text()).toMatch(/^data: .*88 km².*data: \[DONE\]\n\n$/s);
  });

  test("that crashes and runs its handler again has the open item voided", async () => {
    const { client } = await backgroundStage({ flavour, crashAfter: 15 });
    const done = (await eventsOf(client)).flatMap(({ type, item }) =>
      type === "response.output_item.done" && item.type === "message" ? item : [],
    );
    expect(done.map(({ status, content }) => [status, content[0].text])).toEqual([
      ["incomplete", "The lake "],
      ["completed", ANSWER],
    ]);
  });

  test("with no database gives a whole answer, or the break if its stream ends early", async () => {
    const { client } = await backgroundStage({ flavour, hasDatabase: false, fault: asAsked });
    expect(deltasIn(await eventsOf(client))).toBe(ANSWER);
    await expect(eventsOf(client, broken({ cutAfter: 15, how: "end" }))).rejects.toSatisfy(isBreak);
  });

  test("that fails has its error passed on", async () => {
    const { client } = await backgroundStage({ flavour });
    await expect(eventsOf(client, { input: "fail" })).rejects.toMatchObject({
      code: "server_error",
      message: "The model broke.",
    });
  });
});

test("a failure reaches a client that does not stream with the upstream's code and message", async () => {
  const { client } = await backgroundStage();
  await expect(client.responses.create({ input: "fail" })).rejects.toMatchObject({
    code: "server_error",
    message: "500 The model broke.",
  });
});

test("a refused create is the client's, with its headers, and an outage of later requests is waited out", async () => {
  const faults = [
    { status: 429, code: "rate_limit_exceeded" },
    { cutAfter: 5, how: "reset" },
    { status: 503 },
    { status: 404 },
  ];
  const { client, upstream } = await backgroundStage({ fault: (_, index) => faults[index] });
  await expect(eventsOf(client)).rejects.toMatchObject({ status: 429, code: "rate_limit_exceeded" });
  const { data, response } = await client.responses.create(ASKING).withResponse();
  expect([data.output_text, upstream.responses.length]).toEqual([ANSWER, 1]);
  expect(response.headers.get("x-ratelimit-remaining-requests")).toBe("999");
});

test("Azure's key, its version and what a retrieval can include go with every request", async () => {
  const { proxy, upstream } = await backgroundStage({
    flavour: "foundry",
    streamsAgainFor: 0,
    fault: afterEveryEvent,
  });
  const azure = openaiAt(proxy, {
    baseURL: `${proxy.url}/openai/v1`,
    defaultHeaders: { authorization: null, "api-key": "k" },
  });
  const include = ["reasoning.encrypted_content", "web_search_call.results"];
  expect((await azure.responses.create({ ...ASKING, include })).output_text).toBe(ANSWER);
  const poll = `/openai/v1/responses/${upstream.responses[0].id}?api-version=1&include%5B%5D=web_search_call.results`;
  expect(upstream.requests.at(-1)).toMatchObject({ path: poll, headers: { "api-key": "k" } });
});

test("a response outlives the gateway's memory of its run", async () => {
  const { client, proxy } = await backgroundStage();
  const { data, response } = await client.responses.create(ASKING).withResponse();
  await client.responses.delete(response.headers.get("x-throughline-response-id"));
  const again = openaiAt(proxy);
  expect((await again.responses.retrieve(data.id)).output_text).toBe(ANSWER);
  expect(
    (await again.responses.create({ ...ASKING, previous_response_id: data.id })).previous_response_id,
  ).toBe(data.id);
});

test.each([
  ["/v1/responses", '{ "input":"Q", "store":false }'],
  ["/v1/responses", '{ "input":"Q", "background":true }'],
  ["/v1/chat/completions", '{ "messages":[] }'],
  ["/v1/embeddings", '{ "input":"Q" }'],
  ["/v1/files", undefined],
])("%s with %s is passed through untouched", async (path, body) => {
  const { proxy, upstream } = await backgroundStage();
  const reply = await fetch(proxy.url + path, {
    method: body ? "POST" : "GET",
    headers: { "api-key": "k" },
    body,
  });
  expect([await reply.text(), upstream.requests[0].text]).toEqual([
    upstream.requests[0].sent.toString(),
    body ?? "",
  ]);
  expect([reply.status, reply.headers.has("x-throughline-response-id")]).toEqual([200, false]);
});

test("an upstream that refuses the background gets the original request", async () => {
  const { client, upstream } = await backgroundStage({ refusesBackground: true });
  expect((await client.responses.create(ASKING)).output_text).toBe(ANSWER);
  expect(upstream.requests.map(({ body }) => body.background)).toEqual([true, undefined]);
});

describe("the work is cancelled upstream", () => {
  const cancelled = ({ responses }) => expect.poll(() => responses[0].status).toBe("cancelled");

  test("when nobody comes back for it, though the first try is refused", async () => {
    const hold = holding(19);
    const fault = ({ path }, index) =>
      path.includes("/cancel") && index === 1 ? { status: 503 } : undefined;
    const { client, upstream } = await backgroundStage(
      { ...hold, fault },
      { THROUGHLINE_ABANDON_AFTER: "50ms" },
    );
    for await (const { delta } of await client.responses.create({ ...ASKING, stream: true }))
      if (delta) break;
    await cancelled(upstream);
    expect(upstream.requests.map(({ status }) => status)).toEqual([200, 503, 200]);
  });

  test("when the run times out, which its client is told", async () => {
    const { client, upstream } = await backgroundStage(holding(19), { THROUGHLINE_RUN_TIMEOUT: "2s" });
    await expect(eventsOf(client)).rejects.toMatchObject({ code: "run_timeout" });
    await cancelled(upstream);
  });

  test.each(["openai", "agent-server"])(
    "when the run is cancelled, which ends it even if %s cannot",
    async (flavour) => {
      const hold = holding(15);
      const { client, upstream } = await backgroundStage({ ...hold, flavour });
      const { data, response } = await client.responses.create({ ...ASKING, stream: true }).withResponse();
      await data[Symbol.asyncIterator]().next();
      const ended = await client.responses.cancel(response.headers.get("x-throughline-response-id"));
      expect([ended.status, upstream.requests.at(-1).path]).toEqual([
        "cancelled",
        `/v1/responses/${ended.id}/cancel?api-version=1`,
      ]);
    },
  );
});

test("a cancellation by the upstream's id ends the client's stream with an error", async () => {
  const hold = holding(19);
  const { client, upstream } = await backgroundStage(hold);
  const outcome = eventsOf(client).catch(({ code }) => code);
  await hold.reached;
  await client.responses.cancel(upstream.responses[0].id);
  expect(await outcome).toBe("run_cancelled");
});
