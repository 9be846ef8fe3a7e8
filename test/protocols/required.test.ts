/** What the Open Responses schema asks of the `openai` dialect. */
import { expect, test } from "vitest";
import { Core, FIRST_IN_LINE } from "../support/core.ts";
import { DONE, delta, done, message } from "../support/stage.ts";

const NULLABLE =
  "completed_at incomplete_details previous_response_id instructions error reasoning usage max_output_tokens max_tool_calls safety_identifier prompt_cache_key".split(
    " ",
  );
const NEVER_NULL =
  "id object created_at status model output tools tool_choice truncation parallel_tool_calls text top_p presence_penalty frequency_penalty top_logprobs temperature store background service_tier metadata".split(
    " ",
  );

function responsesOf(fields, events, agent = "") {
  const headers = { "x-throughline-dialect": "openai", "user-agent": agent };
  const core = new Core({ headers, body: { input: [{ role: "user", content: "Q" }], ...fields } });
  const opening = [
    { is: "arrived", how: "created", place: FIRST_IN_LINE },
    { is: "prepared", replica: "a" },
    { is: "stream" },
  ];
  const frames = events.map((event) => ({
    is: "frame",
    data: event === DONE ? event : JSON.stringify(event),
  }));
  const text = [...opening, ...frames].map((input) => core.step(input).frames).join("");
  const sent = text.match(/(?<=^data: ).*/gm).flatMap((data) => JSON.parse(data).response ?? []);
  return [...sent, JSON.parse(core.replay().playback.response())];
}

const completed = (response) => ({ type: "response.completed", response });

test.each([
  ["a sparse stream", [delta("a"), done(message("a")), DONE]],
  ["a failure", [delta("a"), { type: "error", message: "no" }]],
  [
    "a terminal response with nulls",
    [done(message("a")), completed({ temperature: null, text: {}, tools: null }), DONE],
  ],
])("every response of %s has every required field, and no usage is made up", (_, events) => {
  const responses = responsesOf({}, events);
  expect(responses).toHaveLength(3);
  for (const response of responses) {
    expect([
      NULLABLE.filter((key) => !(key in response)),
      NEVER_NULL.filter((key) => response[key] == null),
    ]).toEqual([[], []]);
    expect([response.usage, response.text]).toEqual([null, { format: { type: "text" } }]);
  }
});

test("the request's own fields are echoed, and the upstream's word counts for the rest", () => {
  const asked = {
    metadata: { a: "b" },
    instructions: "Be\nbrief.",
    tools: [{ type: "function", name: "f" }],
    temperature: 0.5,
    top_p: 0.1,
  };
  const said = {
    metadata: {},
    instructions: "other",
    temperature: 0.7,
    usage: { input_tokens: 1, output_tokens: 2 },
  };
  expect(responsesOf(asked, [done(message("a")), completed(said), DONE]).at(-1)).toMatchObject({
    ...asked,
    tools: [{ name: "f", description: null, parameters: null, strict: null }],
    temperature: 0.7,
    usage: { total_tokens: 3, input_tokens_details: { cached_tokens: 0 } },
  });
});

test("Databricks' AI SDK provider gets no usage at all, since it throws on null", () => {
  const responses = responsesOf({ stream: true }, [done(message("a")), DONE], "ai-sdk/provider-utils/4.0.69");
  expect(responses.filter((response) => "usage" in response)).toEqual([]);
});
