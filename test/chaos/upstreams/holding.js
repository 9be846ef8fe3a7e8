/** The simulator of any protocol in `../protocols`, with its faults and its record. */
import { Breaks } from "./breaks.js";
import { noteClosing } from "./closings.js";

const OUTAGES = { 429: { status: 429 }, 502: { status: 502 }, reset: { cutAt: 0, how: "reset" } };
const FORMS = ["reset", "end", "overload"];
/** A turn is short, so few would meet the campaign's faults. One leg in this many breaks without them. */
const BREAKS_ONE_IN = 3;
/** The model repeats the quote, and then ends its turn without the calls that it had begun. */
const FORGETS_CALLS = { afterQuote: "adds-nothing" };
const LACKS_CONTEXT = { status: 400, code: "context_length_exceeded" };

export async function startHolding(name, protocol, world, random) {
  const breaks = new Breaks();
  const forms = protocol.ABORTS ? [...FORMS, "abort"] : FORMS;
  /** The latest leg of each turn. */
  const latest = new Map();

  function breakFor(turn) {
    const breaksAnyway = random.below(BREAKS_ONE_IN) === 0 && breaks.allows(turn);
    const how = breaksAnyway ? random.pick(forms) : breaks.take(turn);
    if (how === "overload") return { errorAfter: random.below(protocol.EVENTS) };
    if (how === "abort") return { abortAfter: random.below(protocol.EVENTS) };
    return how && { cutAt: random.below(protocol.BYTES), how };
  }

  /** Only a driver that has seen a call begin can know that a reply lacks it. */
  function forgetsCalls({ turn, from, history }, previous) {
    const sawCall = previous?.from === from && previous.cut && previous.beganCall;
    return sawCall && history.length > 0 && random.below(2) === 0 && breaks.allows(turn);
  }

  /** An outage or a storm befalls one model, so the fallback model goes on working. */
  function refusalOf({ turn, history, fellBack }) {
    if (fellBack) return undefined;
    if (turn.startsWith("outgrows")) return LACKS_CONTEXT;
    return history.length > 0 && OUTAGES[world.outages.at(-1)];
  }

  function faultFor(leg, previous) {
    if (leg.turn.startsWith("leaves")) return undefined;
    if (leg.history.length === 0 && world.storms > 0 && !leg.fellBack) return { errorAfter: 1 };
    return forgetsCalls(leg, previous) ? FORGETS_CALLS : breakFor(leg.turn);
  }

  const { url } = await protocol.startSimulator((received) => {
    const { "x-turn": turn, "x-replica": from, "x-made-at": madeAt } = received.headers;
    const [history, previous] = [protocol.historyIn(received.body), latest.get(turn)];
    const fellBack = received.body.model === protocol.FALLBACK?.to;
    const refusal = refusalOf({ turn, history, fellBack });
    const fault = refusal || faultFor({ turn, from, history, fellBack }, previous);
    const leg = {
      at: Date.now(),
      madeAt: Number(madeAt) || undefined,
      upstream: name,
      turn,
      request: turn,
      from,
      what: `a leg with ${history.length} messages or items of history${fellBack ? ", to the fallback model" : ""}`,
      history,
      isFirst: !previous,
      fellBack,
      turnsToFallback: fellBack && !previous?.fellBack,
      followsThought:
        previous?.followsThought || Boolean(protocol.UNSIGNED_THOUGHT?.test(previous?.sent ?? "")),
      text: history.length === 0 ? received.text : undefined,
      fault,
      refused: Boolean(refusal),
      get sent() {
        return received.sent.toString();
      },
      get whole() {
        return protocol.ENDED.test(this.sent);
      },
      get cut() {
        return Boolean(fault) && !refusal && !this.whole;
      },
      get beganCall() {
        return protocol.CALL_BEGUN.test(this.sent);
      },
      get acted() {
        return protocol.ACTION_BEGUN.test(this.sent);
      },
    };
    latest.set(turn, leg);
    noteClosing(received, leg);
    world.note("holdingLegs", leg);
    return fault;
  });
  return {
    url,
    reset: (count) => breaks.add("reset", count),
    tear: (count) => breaks.add("end", count),
    overload: (count) => breaks.add("overload", count),
  };
}
