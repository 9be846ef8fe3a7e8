/** The simulated Messages API, with its faults and its record. */
import { startMessagesSimulator } from "../../../dist/simulator/messages/simulator.js";
import { Breaks } from "./breaks.js";

/** About those of the longest leg. */
const [BYTES, EVENTS] = [2600, 20];

const OUTAGES = {
  429: { status: 429, type: "rate_limit_error" },
  502: { status: 502 },
  reset: { cutAt: 0, how: "reset" },
};

export async function startAnthropic(world, random) {
  const breaks = new Breaks();

  function breakFor(turn) {
    const how = breaks.take(turn);
    return (
      how && (how === "overload" ? { errorAfter: random.below(EVENTS) } : { cutAt: random.below(BYTES), how })
    );
  }

  const { url } = await startMessagesSimulator({
    keepsRequests: false,
    deltaMs: 25,
    toolMs: 40,
    fault(received) {
      const { messages } = received.body;
      const { "x-turn": turn, "x-replica": from } = received.headers;
      const outage = messages.length > 1 && OUTAGES[world.outages.at(-1)];
      const fault = outage || breakFor(turn);
      const blocks = messages.flatMap(({ role, content }) => (role === "assistant" ? content : []));
      world.note("messageLegs", {
        at: Date.now(),
        turn,
        from,
        madeAt: Number(received.headers["x-made-at"]),
        what: `a leg of ${blocks.length} blocks`,
        blocks,
        fault,
        get cut() {
          return Boolean(fault) && !outage && !/"stop_reason":"[^\n]*\n\n/.test(received.sent);
        },
      });
      return fault;
    },
  });
  return {
    url,
    reset: (count) => breaks.add("reset", count),
    tear: (count) => breaks.add("end", count),
    overload: (count) => breaks.add("overload", count),
  };
}
