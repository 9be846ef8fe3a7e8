import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { DeltaPattern } from "../../src/core/log/delta-pattern.ts";
import { frame } from "../../src/core/sse/frames.ts";
import { Core, FIRST_IN_LINE } from "../support/core.ts";

const literal = fc.oneof(
  { weight: 60, arbitrary: fc.string({ unit: "binary" }).map((text) => JSON.stringify(text)) },
  // Each of these fits between a template's two ends and is not one plain string.
  fc.constantFrom(
    '"a","step":9,"x":"b"',
    '"',
    '"a\\"',
    "7",
    "null",
    ' "a"',
    '"a" ',
    '"\\u00e9"',
    '"\t"',
    '"\u0001"',
    "",
    '"\u2028"',
    '"\\t\\n"',
  ),
);
const TYPE = '"type":"response.output_text.delta"';
const RESPONSES = [
  (delta) => `{${TYPE},"item_id":"m","delta":${delta},"id":"resp_leg","step":1}`,
  (delta) => `{"type": "response.output_text.delta", "item_id": "m", "id": "resp_leg", "delta": ${delta}}`,
  (delta) => `{"delta":${delta},${TYPE},"item_id":"n","output_index":4,"n":1.0}`,
  (delta) => `{"x":{"delta":"decoy"},${TYPE},"delta":${delta},"error":null}`,
  (delta, n) => `{${TYPE},"sequence_number":${n},"item_id":"m","delta":${delta},"obfuscation":"x${n}"}`,
  (delta, n) =>
    `{"obfuscation":${delta},"delta":"first",${TYPE},"delta":"${n}","sequence_number":0${n % 5 || ""}}`,
  (delta) => `{"type":"response.refusal.delta","item_id":"m","delta":${delta}}`,
  (delta) => `{${TYPE},\n"item_id":"m",\t"delta":${delta}}`,
  (delta) => `{"type":"response.function_call_arguments.delta","item_id":"c","delta":${delta}}`,
  (_, n) =>
    `{"type":"response.output_item.added","item":{"type":"function_call","id":"c","call_id":"c${n}","name":"f"}}`,
  () => '{"type":"response.output_item.done","item":{"type":"message","id":"m","content":[]}}',
];
const BLOCK = '"type":"content_block_delta"';
const MESSAGES = [
  (text, n) => `{${BLOCK},"index":0,"delta":{"type":"text_delta","text":${text}}${" ".repeat(n % 4)}}`,
  (text, n) => `{"delta": {"text": ${text}, "type": "text_delta"}, "index": 0, ${BLOCK}}${n % 3 ? "" : " "}`,
  (text, n) =>
    `{${BLOCK},"index":1,"delta":{"type":"input_json_delta","partial_json":${text}}${n % 3 ? " " : "\t"}}`,
  () => '{"type":"ping"}',
];

const claude = (stream) => ({
  core: {
    // With any other value, the open call would keep every delta out of the log.
    env: { UPSTREAM_KIND: "anthropic", THROUGHLINE_HOLD: "none" },
    path: "/v1/messages",
    body: { messages: [{ role: "user", content: "Q" }], stream },
  },
  opening: [
    '{"type":"message_start","message":{"id":"one","content":[]}}',
    '{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}',
    '{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"a","input":{}}}',
  ],
  shapes: MESSAGES,
});
/** The default holding, in a stream that has no call. */
const claudeHolding = () => {
  const { core, opening, shapes } = claude(true);
  return {
    core: { ...core, env: { ...core.env, THROUGHLINE_HOLD: "calls" } },
    opening: opening.slice(0, 2),
    shapes: shapes.toSpliced(2, 1),
  };
};
const supervisor = (dialect, tools = "calls") => ({
  core: { headers: { "x-throughline-dialect": dialect, "x-throughline-tools": tools } },
  opening: [],
  shapes: RESPONSES,
});

const eventsOf = (shapes) =>
  fc
    .array(
      fc.tuple(
        fc.constantFrom(...shapes),
        fc.array(literal, { minLength: 1, maxLength: 8 }),
        fc.constantFrom(undefined, undefined, "name", "\u0001"),
      ),
    )
    .map((stretches) =>
      stretches.flatMap(([shape, literals, name]) => literals.map((one, n) => [shape(one, n + 8), name])),
    );

/** With `perRead`, the frames come in reads of that many, and each read is first offered to a streak. */
function read(stream, events, perRead = 0) {
  const core = new Core(stream.core);
  const { recorder, run } = core;
  const opening = [
    { is: "arrived", how: "created", place: FIRST_IN_LINE },
    { is: "prepared", replica: "a" },
    { is: "stream" },
    ...stream.opening.map((data) => ({ is: "frame", data })),
  ];
  let frames = opening.map((input) => core.step(input).frames).join("");
  let [streak, shown] = [undefined, ""];
  const streakLengths = [];
  const endStreak = () => {
    if (!streak) return;
    recorder.tellStreak(streak);
    expect([streak.parts.join(""), streak.cursor]).toEqual([shown, recorder.cursor]);
    frames += shown;
    if (shown) streakLengths.push(streak.parts.length);
    shown = "";
  };
  for (const left = [...events]; left.length > 0; ) {
    const inRead = left.splice(0, perRead || 1);
    const ahead = streak?.take(Buffer.from(inRead.map((event) => frame(...event)).join("")));
    if (ahead) shown += ahead;
    else {
      endStreak();
      for (const [data, name] of inRead) frames += core.step({ is: "frame", data, name }).frames;
      streak = perRead && run.deltas ? recorder.streakOf(run.deltas) : undefined;
    }
  }
  endStreak();
  core.store();
  const replayed = core.replay();
  expect([replayed.frames, replayed.playback.response()]).toEqual([frames, recorder.playback.response()]);
  return { result: { frames, writes: core.writes }, streakLengths };
}

test.each([
  ["the upstream dialect", supervisor("upstream"), true],
  ["the openai dialect", supervisor("openai"), true],
  ["hosted calls", supervisor("openai", "hosted"), true],
  ["Messages", claude(true), true],
  ["Messages that hold calls", claudeHolding(), true],
  ["a message that is not streamed", claude(false), false],
])(
  "in %s, templates and streaks send and store what parsing would, and replay as sent",
  (_, stream, hasStreaks) => {
    const readQuickly = vi.spyOn(DeltaPattern.prototype, "read").mockClear();
    const lengths = [];
    let pairs = 0;
    fc.assert(
      fc.property(eventsOf(stream.shapes), (events) => {
        const { result, streakLengths } = read(stream, events, 1);
        lengths.push(...streakLengths);
        const inPairs = read(stream, events, 2);
        pairs += inPairs.streakLengths.length;
        expect([inPairs.result, read(stream, events).result]).toEqual([result, result]);
        readQuickly.withImplementation(
          () => undefined,
          () => expect(read(stream, events).result).toEqual(result),
        );
      }),
      { seed: 3, numRuns: 200 },
    );
    expect(readQuickly.mock.results.filter(({ value }) => value).length).toBeGreaterThan(500);
    if (!hasStreaks) return expect(lengths).toEqual([]);
    expect(lengths.reduce((sum, length) => sum + length, 0)).toBeGreaterThanOrEqual(200);
    expect(lengths.filter((length) => length >= 3).length).toBeGreaterThan(20);
    expect(pairs).toBeGreaterThan(20);
  },
);
