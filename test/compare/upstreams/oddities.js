/** Ways in which compatible servers bend a stream that does end. Each changes a reply's steps. */
import { DONE } from "./replies.js";

const without = (type) => (steps) => steps.filter(({ event }) => event?.type !== type);

const eachChunk = (change) => (steps) =>
  steps.map((step, at) => (step.event?.choices ? { ...step, event: change(step.event, at) } : step));

export const ODDITIES = {
  chat: {
    "no [DONE]": (steps) => steps.filter(({ event }) => event !== DONE),
    "no finish reason": (steps) => steps.filter(({ event }) => !event?.choices?.[0]?.finish_reason),
    "a first chunk with no choices": (steps) => [
      { event: { id: "", object: "", created: 0, model: "", choices: [] } },
      ...steps,
    ],
    "a new id in each chunk": eachChunk((chunk, at) => ({ ...chunk, id: `${chunk.id}${at}` })),
    "the role in each chunk": eachChunk((chunk) => ({
      ...chunk,
      choices: chunk.choices.map((choice) => ({ ...choice, delta: { role: "assistant", ...choice.delta } })),
    })),
  },
  messages: {
    "message_start twice": (steps) => [steps[0], ...steps],
    "no content_block_stop": without("content_block_stop"),
    "no message_delta": without("message_delta"),
  },
  responses: {
    "every delta numbered 0": (steps) =>
      steps.map((step) =>
        step.tokens && step.event ? { ...step, event: { ...step.event, sequence_number: 0 } } : step,
      ),
    "two lifecycles": (steps) => {
      const { event } = steps.find((step) => step.event?.type === "response.completed");
      const second = steps.findIndex(({ at }) => at === "1:start");
      const completed = {
        ...event,
        response: { ...event.response, output: event.response.output.slice(0, 1) },
      };
      return steps.toSpliced(second, 0, { event: completed }, steps[0]);
    },
  },
};
