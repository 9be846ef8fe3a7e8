/** A model's request is not parsed before it is sent, so one that is not JSON can become a run. */
import { describe, expect, test } from "vitest";
import { leg, resetAfter, saying, start, text } from "../support/claude.ts";
import { gateway, scripted, status } from "../support/stage.ts";

const HISTORIES = ['[{"role":"user","\\content":"Q"}]', '[{"role":"user","content":NaN}]'];
const chunk = {
  id: "c",
  object: "chat.completion.chunk",
  choices: [{ index: 0, delta: { content: "Some words " } }],
};
const created = {
  type: "response.created",
  sequence_number: 0,
  response: { id: "r", status: "in_progress", output: [] },
};

async function send(kind, path, body, ...replies) {
  const upstream = await scripted(...replies);
  const { url } = await gateway(upstream, { UPSTREAM_KIND: kind });
  const reply = await fetch(url + path, { method: "POST", headers: { authorization: "Bearer ada" }, body });
  const answer = await reply.text().catch(() => "broken");
  return { status: reply.status, answer, sent: upstream.requests.map((request) => request.text) };
}

describe.each([
  ["anthropic", "/v1/messages", '"messages"', [start(), ...text("Some words ")]],
  ["vllm", "/v1/chat/completions", '"messages"', [chunk]],
  ["openai", "/v1/responses", '"store":false,"input"', [created]],
])("at %s %s, a request that is not JSON", (kind, path, field, opening) => {
  const bodyWith = (history, more = "") => `{"model":"m","stream":true,${more}${field}:${history}}`;

  test("gets the upstream's own refusal", async () => {
    const [body, refusal] = [bodyWith(HISTORIES[0]), { error: { message: "Not JSON." } }];
    const expected = { status: 400, answer: JSON.stringify(refusal), sent: [body] };
    expect(await send(kind, path, body, status(400, refusal))).toEqual(expected);
  });

  test.each([...HISTORIES.map((history) => bodyWith(history)), bodyWith("[]", '"tools":[{"\\x":1}],')])(
    "gets the break, if the upstream accepts it: %s",
    async (body) => {
      const expected = { status: 200, answer: "broken", sent: [body] };
      expect(await send(kind, path, body, resetAfter(...opening))).toEqual(expected);
    },
  );
});

test("a pause is left to a client whose request is not JSON", async () => {
  const body = `{"model":"m","stream":true,"messages":${HISTORIES[0]}}`;
  const { answer, sent } = await send("anthropic", "/v1/messages", body, leg("pause_turn", [saying("Hi")]));
  expect([sent, answer]).toEqual([[body], expect.stringContaining('"pause_turn"')]);
});
