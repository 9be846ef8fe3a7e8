import { expect, test } from "vitest";
import { judge } from "./judge.js";
import { answerOf, failureOf, finalAnswerOf } from "./outcome.js";
import { TASKS, TOOL, textsOf } from "./tasks.js";

const whole = (more = {}) => ({
  answer: "whole",
  sent: 1,
  retries: 0,
  nextTurn: "accepted",
  requests: 1,
  tokens: 1000,
  costliest: 1000,
  ranToEnd: true,
  excessUsage: 0,
  ms: 100,
  ...more,
});
const ending = (answer, more = {}) => whole({ answer, nextTurn: undefined, ranToEnd: false, ...more });
const failed = (more = {}) => ending("error", { failure: "upstream's error", ...more });
const stopped = (more = {}) => ending("stopped", more);
const retried = (retries) => ({
  retries,
  sent: retries + 1,
  requests: retries + 1,
  tokens: 1000 * (retries + 1),
});
const spent = (requests) => ({ requests, tokens: 1000 * requests });

const ONCE = { faulty: true, followUps: 0, timed: true };
const NO_FAULT = { ...ONCE, faulty: false };
const PAUSE = { ...NO_FAULT, followUps: 1 };
const OUTAGE = { ...ONCE, lasting: "nothing shown" };
const BREAKS = { ...ONCE, lasting: "legs begin" };
const REFUSALS = { ...ONCE, lasting: "legs are refused" };
const stop = (streams, timed = true) => ({ ...ONCE, timed, stop: { streams, tokensASecond: 20 } });

// biome-ignore format: a table reads best with one case to a line
test.each([
  ["equal plays", whole(), whole(), NO_FAULT, "same"],
  ["a mend that buys the answer with a request", failed(), whole(spent(2)), ONCE, "better: answer"],
  ["an error in place of the answer", whole(), failed(), ONCE, "worse: answer"],
  ["an error in place of a short answer", ending("short"), failed(), ONCE, "better: answer"],
  ["a short answer in place of an error", failed(), ending("short"), ONCE, "worse: answer"],
  ["a corrupted answer in place of a short one", ending("short"), ending("corrupted"), ONCE, "worse: answer"],
  ["no ending in place of an error", failed(), ending("hung"), ONCE, "worse: answer"],

  ["a retry that the client is spared", whole(retried(1)), whole(spent(2)), ONCE, "better: retries"],
  ["a retry that it needs only behind the gateway", whole(spent(2)), whole(retried(1)), ONCE, "worse: retries"],
  ["a failure that it no longer retries", failed(retried(2)), failed(spent(3)), OUTAGE, "worse: retries"],
  ["a failure in another form", failed({ failure: "broken connection" }), failed(), ONCE, "worse: retries"],
  ["a broken connection in place of a time-out", failed({ failure: "other" }), failed({ failure: "broken connection" }), ONCE, "same"],

  ["an answer that spoils the next turn", failed(), whole({ nextTurn: "refused" }), ONCE, "worse: next turn"],
  ["a next turn that is refused directly too", whole({ nextTurn: "refused" }), whole({ nextTurn: "refused" }), ONCE, "same"],
  ["input that is counted twice", failed(), whole({ excessUsage: 1000 }), ONCE, "worse: next turn"],

  ["another request for the same answer", whole(), whole(spent(2)), ONCE, "worse: requests"],
  ["a follow-up that buys the answer", ending("short"), whole(spent(2)), PAUSE, "better: answer"],
  ["a request beyond the follow-up", ending("short"), whole(spent(3)), PAUSE, "worse: requests"],
  ["three attempts at one fault", failed(), whole(spent(4)), ONCE, "worse: requests"],
  ["an outage within the budget", failed(retried(9)), failed({ ...retried(9), ...spent(22) }), OUTAGE, "same"],
  ["an outage beyond the budget", failed(retried(9)), failed({ ...retried(9), ...spent(23) }), OUTAGE, "worse: requests"],
  ["three more legs in each run", failed(retried(4)), failed({ ...retried(4), ...spent(20) }), BREAKS, "same"],
  ["more than those", failed(retried(4)), failed({ ...retried(4), ...spent(21) }), BREAKS, "worse: requests"],

  ["the tokens of a hidden message", whole(spent(2)), whole({ requests: 2, tokens: 2200 }), ONCE, "same"],
  ["tokens that buy nothing", failed({ tokens: 900 }), failed(), ONCE, "worse: tokens"],
  ["a second's tokens after Stop", stopped(), stopped({ tokens: 1020 }), stop(true), "same"],
  ["more than a second's", stopped(), stopped({ tokens: 1021 }), stop(true), "worse: tokens"],
  ["the grace of a client that does not stream", stopped(), stopped({ tokens: 1080 }), stop(false), "same"],
  ["a late stop, untimed", stopped(), stopped({ tokens: 1200 }), stop(true, false), "same"],
  ["no stop at all, untimed", stopped(), stopped({ ranToEnd: true }), stop(true, false), "worse: tokens"],

  ["a later recovery", whole({ ms: 301_000 }), whole({ ms: 603_000 }), ONCE, "worse: time"],
  ["a sooner one", whole({ ms: 301_000 }), whole({ ms: 241_000 }), ONCE, "better: time"],
  ["a later one, untimed", whole(), whole({ ms: 9000 }), { ...ONCE, timed: false }, "same"],
  ["a failure after a minute of attempts", failed(), failed({ requests: 13, ms: 64_000 }), REFUSALS, "same"],
  ["the same wait with one attempt", failed(), failed({ requests: 2, ms: 64_000 }), REFUSALS, "worse: time"],
])("the judge, shown %s, says so", (_, direct, gateway, terms, expected) => {
  const { verdict, findings } = judge(direct, gateway, terms);
  expect([verdict, ...findings.map(({ aspect }) => aspect)].join(": ")).toBe(expected);
});

const [intro] = textsOf(TASKS.call);

test.each([
  [['{"area":580.03}'], [], "json", "whole"],
  [['{"area":58'], [], "json", "short"],
  [[], [], "json", "short"],
  [['{"area":58', "0.03}"], [], "json", "corrupted"],
  [['{"area":58{"area":580.03}'], [], "json", "corrupted"],
  [[intro], [TOOL], "call", "whole"],
  [[intro], [], "call", "short"],
  [[intro], [TOOL, TOOL], "call", "corrupted"],
  [[intro], [{ ...TOOL, input: {} }], "call", "corrupted"],
])("the texts %j with the calls %j are, for the task %s, %s", (texts, calls, task, expected) => {
  expect(answerOf({ texts, calls }, TASKS[task])).toBe(expected);
});

test.each([
  ["I will look.\n580.03\n", "whole"],
  ["I will look.\n", "short"],
  ["", "short"],
  ["58\n\n0.03\n", "corrupted"],
  ["58580.03\n", "corrupted"],
])("an agent that prints %j gave an answer that is %s", (printed, expected) => {
  expect(finalAnswerOf({ texts: [printed] }, "580.03")).toBe(expected);
});

test("a failure's form is found among an error's causes", () => {
  const causedBy = (cause) => failureOf(new Error("Failed", { cause }));
  expect(causedBy({ type: "overloaded_error", message: "Overloaded" })).toBe("upstream's error");
  expect(causedBy(new Error("other side closed"))).toBe("broken connection");
  expect(causedBy(new Error("Body Timeout Error"))).toBe("other");
});
