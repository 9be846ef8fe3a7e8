/** The simulated Messages API, with its faults and its record. */
import { setTimeout as sleep } from "node:timers/promises";
import { startMessagesSimulator } from "../../../dist/simulator/messages/simulator.js";
import { SLOW_FOR } from "../task.js";
import { Breaks } from "./breaks.js";
import { noteClosing } from "./closings.js";

/** About those of the longest leg. */
const [BYTES, EVENTS] = [2600, 20];
/** In the first leg's text, where a run can be mended. */
const HALTS_AT = 8;
const EXPIRED = { status: 401, type: "authentication_error" };

const OUTAGES = {
  429: { status: 429, type: "rate_limit_error" },
  502: { status: 502 },
  reset: { cutAt: 0, how: "reset" },
};

/** A stream is whole at its stop reason. Any other reply needs its connection to end well. */
const isFinished = ({ body, sent }, { how }) =>
  (body.stream || how !== "reset") &&
  (body.stream ? /"stop_reason":"[^\n]*\n\n/ : /"usage":.*\}\}$/).test(sent);

/** A whole message is made before any of it is sent. The code is in the leg after the second search's call. */
function ranCode({ body, sent, status }, blocks) {
  if (body.stream) return /"name":"bash_code_execution".*"content_block_stop"[^\n]*\n\n/s.test(sent);
  const isDue =
    blocks.some(({ id }) => id === "srvtoolu_b") && !blocks.some(({ type }) => type.includes("code"));
  return status === 200 && isDue;
}

export async function startAnthropic(world, random) {
  const breaks = new Breaks();

  function breakFor(turn) {
    const how = breaks.take(turn);
    return (
      how && (how === "overload" ? { errorAfter: random.below(EVENTS) } : { cutAt: random.below(BYTES), how })
    );
  }

  function refusalFor(turn, { messages }) {
    if (turn.startsWith("expires") && messages.at(-1).content.at(-1).id === "srvtoolu_b") return EXPIRED;
    return messages.length > 1 && OUTAGES[world.outages.at(-1)];
  }

  function holdFor(turn, isFirst) {
    if (turn.startsWith("leaves")) return { holdAfter: isFirst ? HALTS_AT : 1, until: new Promise(() => {}) };
    return turn.startsWith("samples") && isFirst
      ? { holdAfter: HALTS_AT, until: sleep(SLOW_FOR) }
      : undefined;
  }

  const { url } = await startMessagesSimulator({
    keepsRequests: false,
    deltaMs: 25,
    toolMs: 40,
    fault(received) {
      const { messages } = received.body;
      const { "x-turn": turn, "x-request-id": request = turn, "x-replica": from } = received.headers;
      const isFirst = messages.length === 1;
      const refusal = refusalFor(turn, received.body);
      const fault = refusal || (isFirst && world.storms > 0 ? { errorAfter: 1 } : breakFor(turn));
      const blocks = messages.flatMap(({ role, content }) => (role === "assistant" ? content : []));
      const leg = {
        at: Date.now(),
        turn,
        request,
        from,
        madeAt: Number(received.headers["x-made-at"]) || undefined,
        what: `a leg of ${blocks.length} blocks`,
        blocks,
        text: isFirst ? received.text : undefined,
        fault,
        refused: Boolean(refusal),
        get cut() {
          return Boolean(fault) && !refusal && !isFinished(received, fault);
        },
        get ranCode() {
          return ranCode(received, blocks);
        },
      };
      noteClosing(received, leg);
      world.note("messageLegs", leg);
      return fault || holdFor(turn, isFirst);
    },
  });
  return {
    url,
    reset: (count) => breaks.add("reset", count),
    tear: (count) => breaks.add("end", count),
    overload: (count) => breaks.add("overload", count),
  };
}
