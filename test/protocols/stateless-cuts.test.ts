/** Responses with `store: false`, broken after every event, on the pure core. */
import { describe, expect, test } from "vitest";
import {
  ANSWER,
  CALL_ARGUMENTS,
  JSON_ANSWER,
  TEXT_BEFORE_CALLS,
} from "../../src/simulator/responses/simulator.ts";
import { DELTA, itemsIn, sequenceOf } from "../support/client.ts";
import {
  answerIn,
  BREAKS,
  inputAfter,
  STATELESS,
  statelessModel,
  TOOL_LOOPS,
  WITH_CALLS,
} from "../support/stateless.ts";

const WHOLE = { text: TEXT_BEFORE_CALLS, calls: CALL_ARGUMENTS };
const VISIBLE = { ...WITH_CALLS, reasoning: { summary: "auto" } };
const STRUCTURED = { ...STATELESS, text: { format: { type: "json_schema", name: "lake", schema: {} } } };
const CALL_DELTA = "response.function_call_arguments.delta";

const hasHiddenMessage = ({ requests }) => requests.some(({ text }) => text.includes("<end>"));
const withoutKeepalives = (events) => events.filter(({ type }) => type !== "keepalive");

/** How many events lead up to the first of this type, and include it. */
async function countThrough(model, body, type) {
  return (await model.play(body)).events.findIndex((event) => event.type === type) + 1;
}

/** The client has all of the first leg and its failure, as it would have had with no gateway. */
function expectAsDirect({ reply, legs: [first] }, how) {
  const direct = first.bytes.toString();
  expect(reply.text.replaceAll('event: keepalive\ndata: {"type":"keepalive"}\n\n', "")).toBe(direct);
  expect(reply.breaks).toBe(how !== "overload");
}

describe.each(BREAKS)("%s after every event", (how) => {
  test.each([
    ["calls", WITH_CALLS, WHOLE],
    ["a text alone", STATELESS, { text: ANSWER, calls: [] }],
  ])("of a turn with %s gives one whole response, and the next turn is accepted", async (_, body, whole) => {
    const { play, atEveryCut } = await statelessModel();
    await atEveryCut(body, how, async (cut) => {
      const { events, requests, reply } = await play(body, [cut]);
      expect([answerIn(events), requests.length, reply.breaks]).toEqual([whole, 2, false]);
      const next = await play({ ...body, input: inputAfter(body, itemsIn(events)) });
      expect(answerIn(next.events).text).toBe(ANSWER);
    });
  });

  test.each(Object.keys(TOOL_LOOPS))("goes unnoticed by %s", async (client) => {
    const { atEveryCut, fetchWith } = await statelessModel();
    await atEveryCut(WITH_CALLS, how, async (cut) => {
      expect(await TOOL_LOOPS[client](fetchWith([cut]))).toEqual({ ...WHOLE, text: WHOLE.text + ANSWER });
    });
  });

  test.each([
    ["visible reasoning", VISIBLE, WHOLE],
    ["structured output", STRUCTURED, { text: JSON_ANSWER, calls: [] }],
  ])("of %s is whole with `all`, with no hidden message", async (_, body, whole) => {
    const { play, atEveryCut } = await statelessModel();
    await atEveryCut(body, how, async (cut) => {
      const { events, requests } = await play(body, [cut], { hold: "all" });
      expect(answerIn(events)).toEqual(whole);
      expect(requests.map(({ text }) => text)).toEqual(Array(2).fill(JSON.stringify(body)));
    });
  });

  test("of visible reasoning is whole with `thinking`", async () => {
    const { play, atEveryCut } = await statelessModel();
    await atEveryCut(VISIBLE, how, async (cut) => {
      expect(answerIn((await play(VISIBLE, [cut], { hold: "thinking" })).events)).toEqual(WHOLE);
    });
  });

  test("of a mend is mended in its turn", async () => {
    const model = await statelessModel();
    for (const type of ["response.in_progress", DELTA, CALL_DELTA]) {
      const first = { how: "reset", after: await countThrough(model, WITH_CALLS, type) };
      const { legs } = await model.play(WITH_CALLS, [first]);
      const length = legs[1].bytes.toString().match(/^data:/gm).length;
      for (let after = 0; after < length; after++) {
        const { events } = await model.play(WITH_CALLS, [first, { how, after }]);
        expect(answerIn(events), `${type}, then ${after}`).toEqual(WHOLE);
      }
    }
  });

  test("keeps a citation on its words", async () => {
    const body = { ...STATELESS, tools: [{ type: "web_search" }] };
    const { play, atEveryCut } = await statelessModel();
    await atEveryCut(body, how, async (cut) => {
      const { events } = await play(body, [cut]);
      expect(answerIn(events).text).toBe(ANSWER);
      const [{ text, annotations }] = itemsIn(events).find(({ type }) => type === "message").content;
      expect(events.flatMap(({ annotation }) => annotation ?? [])).toEqual(annotations);
      // The model cites its last word. A citation of words that the mend only repeated is dropped.
      const hadAllWords = events.findLastIndex(({ type }) => type === DELTA) + 1 === cut.after;
      const cited = annotations.map(({ start_index, end_index }) => text.slice(start_index, end_index));
      if (!hadAllWords || cited.length > 0) expect(cited).toEqual(["all."]);
    });
  });

  test.each([
    ["mcp", "mcp_call"],
    ["code_interpreter", "code_interpreter_call"],
  ])("never has the server's %s tool run twice", async (type, call) => {
    const body = { ...STATELESS, tools: [{ type }] };
    const { play, atEveryCut } = await statelessModel();
    const begins = new RegExp(`"response.output_item.added".*"type":"${call}"`, "g");
    for (const hold of ["none", "calls", "all"]) {
      await atEveryCut(body, how, async (cut, unbroken) => {
        const run = await play(body, [cut], { hold });
        expect(run.legs.flatMap(({ bytes }) => bytes.toString().match(begins) ?? []).length).toBeLessThan(2);
        const [added, done] = unbroken.flatMap(({ item }, at) => (item?.type === call ? at : []));
        // With `none` the client has the reasoning before the call, and a mend cannot follow that.
        const firstUnmended = hold === "none" ? added - 1 : added + 1;
        // A successor cannot know what the leg had begun.
        if (how === "death") expect([run.requests.length, run.reply.breaks]).toEqual([1, true]);
        else if (cut.after >= firstUnmended && cut.after <= done) expectAsDirect(run, how);
        else expect(answerIn(run.events).text).toBe(ANSWER);
      });
    }
  });

  test.each([
    ["sequence_number", ({ sequence_number, ...event }) => event],
    ["output_index", ({ output_index, ...event }) => event],
  ])("is mended though no event has a %s", async (member, rewrite) => {
    const { play, atEveryCut } = await statelessModel();
    await atEveryCut(WITH_CALLS, how, async (cut) => {
      const { events } = await play(WITH_CALLS, [{ ...cut, rewrite }, { rewrite }]);
      expect(events.filter((event) => member in event)).toEqual([]);
      const ids = itemsIn(events).map(({ id }) => id);
      const placed = events.map((event) => ({
        output_index: ids.indexOf(event.item_id ?? event.item?.id),
        ...event,
      }));
      expect(answerIn(placed)).toEqual(WHOLE);
    });
  });

  test("is mended though only the deltas lack numbers, as on Codex's backend", async () => {
    const rewrite = (event) => ("delta" in event ? { ...event, sequence_number: undefined } : event);
    const { play, atEveryCut } = await statelessModel();
    await atEveryCut(WITH_CALLS, how, async (cut) => {
      expect(answerIn((await play(WITH_CALLS, [{ ...cut, rewrite }, { rewrite }])).events)).toEqual(WHOLE);
    });
  });
});

describe.each(["reset", "end", "overload"])(
  "where %s cannot be mended, the client has what it would have had directly",
  (how) => {
    test("if every later leg is refused", async () => {
      const { play, atEveryCut } = await statelessModel();
      await atEveryCut(WITH_CALLS, how, async (cut) => {
        expectAsDirect(await play(WITH_CALLS, [cut, { status: 400 }]), how);
      });
    });

    test.each([
      ["says-else", DELTA],
      ["adds-nothing", DELTA],
      ["says-else", CALL_DELTA],
      ["makes-no-call", CALL_DELTA],
    ])("if the model %s after %s", async (afterQuote, type) => {
      const model = await statelessModel();
      const cut = { how, after: await countThrough(model, WITH_CALLS, type) };
      const run = await model.play(WITH_CALLS, [cut, { afterQuote }, { afterQuote }]);
      expectAsDirect(run, how);
      expect(run.requests.length).toBe(3);
      expect(answerIn((await model.play(WITH_CALLS, [cut, { afterQuote }])).events)).toEqual(WHOLE);
    });

    test.each([
      ["visible reasoning", VISIBLE, "response.reasoning_summary_text.delta", "calls"],
      ["structured output", STRUCTURED, DELTA, "calls"],
      ["a call that is not held", WITH_CALLS, CALL_DELTA, "none"],
      ["a forced call", { ...WITH_CALLS, tool_choice: "required" }, CALL_DELTA, "auto"],
    ])("in %s", async (_, body, type, hold) => {
      const model = await statelessModel();
      const run = await model.play(body, [{ how, after: await countThrough(model, body, type) }], { hold });
      expectAsDirect(run, how);
      expect(run.requests.length).toBe(1);
    });
  },
);

test("a model that starts its text again is joined where the client's text ends", async () => {
  const { play, atEveryCut } = await statelessModel();
  await atEveryCut(WITH_CALLS, "reset", async (cut) => {
    const { events } = await play(WITH_CALLS, [cut, { afterQuote: "starts-again" }]);
    expect(answerIn(events)).toEqual(WHOLE);
  });
});

test.each(["reset", "death"])("after %s in a call, the hidden message names its tool", async (how) => {
  const model = await statelessModel();
  const run = await model.play(WITH_CALLS, [
    { how, after: await countThrough(model, WITH_CALLS, CALL_DELTA) },
  ]);
  expect(JSON.parse(run.requests[1].text).input.at(-1).content).toContain('you had begun to call "weather"');
  expect([hasHiddenMessage(run), run.reply.text.includes("<end>")]).toEqual([true, false]);
});

test("the stored log gives the frames that were sent, with no gap in their numbers", async () => {
  const { play, atEveryCut } = await statelessModel();
  await atEveryCut(WITH_CALLS, "death", async (cut) => {
    const { core, reply, events } = await play(WITH_CALLS, [cut]);
    expect(core.replay().frames).toBe(reply.text);
    expect(sequenceOf(events).at(-1)).toBeLessThan(events.length);
    expect(sequenceOf(withoutKeepalives(events))[0]).toBe(0);
  });
});
