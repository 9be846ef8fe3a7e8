/** The simulated upstream that keeps the work, with its faults and its record. */
import { setTimeout as sleep } from "node:timers/promises";
import { startBackgroundSimulator } from "../../../dist/simulator/responses/simulator.js";
import { SLOW_FOR } from "../task.js";
import { Breaks } from "./breaks.js";

/** About those of the event that names a response, and of its whole stream. */
const [FIRST_BYTES, BYTES] = [250, 5500];
/** Where work that never ends comes to a halt. */
const HALTS_AT = 8;

const OUTAGES = { 429: { status: 429 }, 502: { status: 502 }, reset: { cutAt: 0, how: "reset" } };
const REVOKED = { status: 403, code: "access_revoked" };
const TOO_OLD = { status: 400, message: "This response is too old to be streamed again." };

const turnOf = ({ events }) => events[0]?.response.model;

function purposeOf({ method, path }) {
  if (method === "POST") return path.endsWith("/cancel") ? "cancel" : "create";
  return path.includes("stream=true") ? "stream" : "poll";
}

export async function startOpenai(world, random) {
  const breaks = new Breaks();
  let streamsToRefuse = 0;

  /** The gateway gives the cancel of a failed run only seconds, so that meets no outage. */
  function failingFault(what) {
    if (what === "create") return { cutAfter: HALTS_AT - 1, how: "reset" };
    return what === "cancel" ? undefined : REVOKED;
  }

  function faultFor(what, turn) {
    if (turn.startsWith("fails")) return failingFault(what);
    // Nothing protects it, so a fault would only be passed on.
    if (turn.startsWith("passes")) return undefined;
    const outage = what !== "create" && OUTAGES[world.outages.at(-1)];
    if (outage) return outage;
    if (what === "stream" && streamsToRefuse > 0 && streamsToRefuse--) return TOO_OLD;
    const how = breaks.take(turn);
    return how && { cutAt: random.below(random.below(8) === 0 ? FIRST_BYTES : BYTES), how };
  }

  const { url, responses } = await startBackgroundSimulator({
    keepsRequests: false,
    deltaMs: 50,
    keepaliveMs: 1000,
    fault(received) {
      const { "x-turn": turn, "x-replica": from } = received.headers;
      const what = purposeOf(received);
      const fault = faultFor(what, turn);
      world.note("requests", {
        at: Date.now(),
        turn,
        from,
        what,
        fault,
        text: received.text,
        get cutBeforeAnyEvent() {
          return fault?.cutAt === received.sent.length && !received.sent.includes("\n\n");
        },
      });
      return fault;
    },
    beforeEvent({ sequence_number }, response) {
      if (sequence_number !== HALTS_AT) return undefined;
      if (turnOf(response).startsWith("samples")) return sleep(SLOW_FOR);
      return /^(leaves|fails)/.test(turnOf(response)) ? new Promise(() => {}) : undefined;
    },
  });
  return {
    url,
    responses: () => responses.map((response) => ({ ...response, turn: turnOf(response) })),
    reset: (count) => breaks.add("reset", count),
    tear: (count) => breaks.add("end", count),
    refuseStreams(count) {
      streamsToRefuse += count;
    },
  };
}
