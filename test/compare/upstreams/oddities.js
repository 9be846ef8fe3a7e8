/** Ways in which compatible servers bend a stream that does end. Each changes a reply's steps. */

const without = (type) => (steps) => steps.filter(({ event }) => event?.type !== type);

export const ODDITIES = {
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
