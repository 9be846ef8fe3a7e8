/** The Responses simulator with `store: false`. Other tests rely on it to refuse a wrong follow-up. */
import { expect, test } from "vitest";
import { ANSWER } from "../../src/simulator/responses/simulator.ts";
import { background, openaiAt } from "../support/background.ts";

const REQUEST = {
  model: "gpt",
  store: false,
  tools: [{ type: "function", name: "weather", parameters: {} }],
};
const USER = { role: "user", content: "Q" };

const outputFor = ({ call_id }) => ({ type: "function_call_output", call_id, output: "Sunny" });

test("it accepts its own turn back, and refuses each way of getting that wrong", async () => {
  const { responses } = openaiAt(await background());
  const create = (...items) => responses.create({ ...REQUEST, input: [USER, ...items] });
  const { output } = await create();
  const [reasoning, message, ...calls] = output;
  expect(output.map(({ type }) => type)).toEqual(["reasoning", "message", "function_call", "function_call"]);
  expect(reasoning.summary).toEqual([]);
  expect((await create(...output, ...calls.map(outputFor))).output_text).toBe(ANSWER);

  const wrong = [
    ["without the item that followed", [reasoning]],
    ["without the item that followed", [reasoning, USER]],
    ["There is no item", [{ ...reasoning, encrypted_content: undefined }, message]],
    ["There is no item", [{ type: "item_reference", id: message.id }]],
    ["could not be verified", [{ ...reasoning, id: "rs_other" }, message]],
    ["has no output", [...output, outputFor(calls[0]), USER, outputFor(calls[1])]],
    ["no function call", [outputFor(calls[0])]],
    ["twice", [message, message]],
  ];
  for (const [words, items] of wrong) {
    await expect(create(...items)).rejects.toMatchObject({
      status: 400,
      message: expect.stringContaining(words),
    });
  }
});
