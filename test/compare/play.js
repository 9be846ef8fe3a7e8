/** Plays one cell once, against the address given, and returns the record that the judge reads. */
import { Agent, fetch } from "undici";
import { answerOf, describe, failureOf, finalAnswerOf } from "./outcome.js";
import { CLOSING, QUESTION, TASKS, THANKS } from "./tasks.js";

/** Node's `fetch` gives up after this long without headers, or without a byte of the body. */
const FETCH_WATCHDOG_MS = 300_000;

/** Long enough that an input which is counted twice stands out. */
const PROMPT = `${"Some background. ".repeat(300)}${QUESTION}`;

const sum = (numbers) => numbers.reduce((all, one) => all + one, 0);

export async function play(cell, url, { fault, meter, stopped }) {
  const { client, upstream, scale, hold } = cell;
  const counts = { sent: 0, calls: 0 };
  let startedAt;
  const onRequest = () => {
    startedAt ??= performance.now();
    counts.sent++;
  };
  const watchdog = FETCH_WATCHDOG_MS / scale;
  const dispatcher = new Agent({ headersTimeout: watchdog, bodyTimeout: watchdog });
  const over = new AbortController();
  const say = await client.open({
    url: url + upstream.path,
    scale,
    store: upstream.store,
    keeps: upstream.keeps,
    signal: AbortSignal.any([stopped, over.signal]),
    onRequest,
    onCall: () => counts.calls++,
    fetch(address, options) {
      if (options.method === "POST") onRequest();
      const headers = new Headers(options.headers);
      if (hold) headers.set("x-throughline-hold", hold);
      return fetch(address, { ...options, headers: [...headers], dispatcher });
    },
  });
  const turn = (words) => within(cell.patienceMs, () => say(words));

  const first = await turn(client.isAgent ? QUESTION : PROMPT);
  const ms = performance.now() - startedAt;
  const { sent, calls } = counts;
  const answer = stopped.aborted ? "stopped" : answerIn(first, cell);
  const next = answer === "whole" ? await turn(THANKS) : undefined;
  over.abort();
  await within(cell.patienceMs, () => meter.idle());
  await dispatcher.destroy();

  const costs = meter.legs.map(({ input, output }) => input + output);
  const finished = meter.legs.filter((leg) => leg.finished);
  return {
    answer,
    failure: answer === "error" ? (client.isAgent ? "other" : failureOf(first.error)) : undefined,
    sent,
    retries: sent - calls,
    nextTurn: next && (next.reply && finalAnswerOf(next.reply, CLOSING) === "whole" ? "accepted" : "refused"),
    requests: costs.length,
    tokens: sum(costs),
    costliest: Math.max(0, ...costs),
    ranToEnd: finished.length > 0,
    excessUsage: answer === "whole" ? (first.reply.inputTokens ?? 0) - sum(finished.map((l) => l.input)) : 0,
    ms,
    metFault: fault.hasFallen,
    saw: [first, next]
      .filter(Boolean)
      .map(({ reply, error }) => reply?.texts ?? describe(error ?? "no ending")),
  };
}

function answerIn({ reply, hung }, { client, upstream, task }) {
  if (!reply) return hung ? "hung" : "error";
  if (!client.isAgent && upstream.protocol !== "supervisor") return answerOf(reply, TASKS[task]);
  // A coding agent runs the tool itself, and goes on to the reply that follows the result.
  const last = TASKS[task].at(-1);
  return finalAnswerOf(reply, last.type === "call" ? CLOSING : last.text);
}

async function within(ms, work) {
  let timer;
  const late = new Promise((resolve) => {
    timer = setTimeout(resolve, ms, { hung: true });
  });
  const done = work().then(
    (reply) => ({ reply }),
    (error) => ({ error }),
  );
  return Promise.race([done, late]).finally(() => clearTimeout(timer));
}
