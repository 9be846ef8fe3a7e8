import { expect, test } from "vitest";
import {
  asking,
  BLOCK_STOP,
  BROKEN,
  behind,
  blocksOf,
  calling,
  leg,
  opening,
  resetAfter,
  saying,
  start,
  text,
  thinking,
  whole,
} from "../support/claude.ts";

const textBlock = (words) => ({ type: "text", text: words });
const signed = (words) => ({ type: "thinking", thinking: words, signature: `signed ${words}` });
const hidden = (quote) => ({ role: "user", content: expect.stringContaining(`<end>${quote}</end>`) });
const answer = (...content) => ({ role: "assistant", content });

test("a cut inside a number goes on in the same block", async () => {
  const { client } = await behind(
    resetAfter(start(), ...text('{"area":58')),
    leg("end_turn", [saying('{"area"', ":580", ".03}")]),
  );
  expect((await whole(client, true)).content).toEqual([textBlock('{"area":580.03}')]);
});

test("no thinking is shown after a hidden message, and follow-ups carry all of it as it was written", async () => {
  const search = { type: "server_tool_use", id: "a", name: "web_search", input: {} };
  const { client, upstream } = await behind(
    resetAfter(start(), ...blocksOf([thinking("One")]), ...opening(saying("It is "), 1)),
    resetAfter(start(), ...blocksOf([thinking("Two")]), ...opening(saying("It is", " a lake"), 1)),
    leg("pause_turn", [thinking("Three"), saying("\nIt is a lake."), thinking("Four"), [search]]),
    leg("end_turn", [thinking("Five"), saying("Done.")]),
  );
  expect((await whole(client, true)).content).toEqual([
    signed("One"),
    textBlock("It is a lake."),
    search,
    textBlock("Done."),
  ]);
  expect(upstream.requests[3].body.messages.slice(1)).toEqual([
    answer(signed("One"), textBlock("It is ")),
    hidden("It is "),
    answer(signed("Two"), textBlock("It is a lake")),
    hidden("It is a lake"),
    answer(signed("Three"), textBlock("\nIt is a lake."), signed("Four"), search),
  ]);
});

test("the quote runs over adjacent texts, and a text keeps its citations over the seam", async () => {
  const cites = (cited_text) => ({ type: "citations_delta", citation: { cited_text } });
  const cited = (name, words) => saying(words).toSpliced(1, 0, cites(name));
  const { client, upstream } = await behind(
    resetAfter(start(), ...blocksOf([saying("It has ")]), ...opening(cited("map", "88"), 1)),
    leg("end_turn", [saying("It has "), cited("atlas", "88 km²"), saying(".")]),
  );
  expect((await whole(client, true)).content).toEqual([
    textBlock("It has "),
    { ...textBlock("88 km²"), citations: [{ cited_text: "map" }, { cited_text: "atlas" }] },
    textBlock("."),
  ]);
  expect(upstream.requests[1].body.messages.at(-1)).toEqual(hidden("It has 88"));
});

test("a citation that the model repeats with the quote is shown once", async () => {
  const citation = { cited_text: "map" };
  const cited = (words) => saying(words).toSpliced(1, 0, { type: "citations_delta", citation });
  const { client } = await behind(
    resetAfter(start(), ...opening(cited("It has 88"))),
    leg("end_turn", [cited("It has 88 km².")]),
  );
  expect((await whole(client, true)).content).toEqual([
    { ...textBlock("It has 88 km²."), citations: [citation] },
  ]);
});

test.each([
  ["open", []],
  ["closed", [BLOCK_STOP]],
])("a text that was whole and %s gets no blank block, whether a call or the end follows", async (_, stop) => {
  const call = { type: "tool_use", id: "t", name: "weather", input: { city: "Oslo" } };
  const cut = (words) => resetAfter(start(), ...text(words), ...stop);
  const { client } = await behind(
    cut("I will ask:"),
    leg("tool_use", [saying("I will ask:\n"), calling("t")]),
    cut("Done."),
    leg("end_turn", [saying("Done.\n")]),
  );
  expect((await whole(client, true)).content).toEqual([textBlock("I will ask:"), call]);
  expect((await whole(client, true)).content).toEqual([textBlock("Done.")]);
});

test("a reply that does not go on with the text is discarded, and after one more try the break is handed over", async () => {
  const [cut, other] = [resetAfter(start(), ...text("Half")), leg("end_turn", [saying("Sorry!")])];
  const { client, upstream } = await behind(
    cut,
    other,
    leg("end_turn", [saying("Half and half")]),
    cut,
    other,
  );
  expect((await whole(client, true)).content).toEqual([textBlock("Half and half")]);
  let shown = "";
  const stream = client.messages.stream(asking()).on("text", (delta) => {
    shown += delta;
  });
  await expect(stream.finalMessage()).rejects.toThrow(BROKEN);
  expect([shown, upstream.requests.length]).toEqual(["Half", 6]);
});

test.each([
  [{}, 1000 - 100 + 20],
  [{ thinking: { type: "enabled", budget_tokens: 950 } }, 951],
])("with %j, the rest may take %i tokens", async (more, limit) => {
  const pieces = ["b", ...Array(99).fill("a")];
  const { client, upstream } = await behind(
    resetAfter(start(), ...opening(saying(...pieces))),
    leg("end_turn", [saying(...pieces, "b")]),
  );
  await whole(client, true, asking("Q", more));
  expect(upstream.requests.map(({ body }) => body.max_tokens)).toEqual([1000, limit]);
});

test.each([
  ["its start", []],
  ["some text", text("Half")],
])("an attempt that broke after %s adds no input tokens", async (_, shown) => {
  const usage = { input_tokens: 120_000, cache_read_input_tokens: 7 };
  const { client } = await behind(
    resetAfter(start({ usage }), ...shown),
    leg("end_turn", [saying("Half.")], usage),
  );
  expect((await whole(client, true)).usage).toMatchObject(usage);
});
