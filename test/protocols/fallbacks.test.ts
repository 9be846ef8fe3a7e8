/** `THROUGHLINE_FALLBACKS`, on the pure core. Each model gives the replies that a test has scripted for it. */
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { loadConfig } from "../../src/config/config.ts";
import { AttemptBudget } from "../../src/core/run/attempt-budget.ts";
import { eventsIn, fetchOf, playRun, streamOf } from "../support/whole-run.ts";

const WORDS = "The lake at Zürich covers about eighty-eight square kilometres.".split(/(?= )/);
const ANSWER = WORDS.join("");
const QUESTION = { model: "big", messages: [{ role: "user", content: "How large is the lake?" }] };
const MINUTE = 60_000;

const frame = (value) => `data: ${JSON.stringify(value)}\n\n`;

const json = (status, value, headers = {}) => ({
  status,
  headers: { "content-type": "application/json", ...headers },
  bytes: Buffer.from(JSON.stringify(value)),
  ending: "end",
});

/** The opening and the words that answer a request, whether it is the client's, a prefix or a question. */
function framesFor({ model, messages }) {
  const [, said = { content: "" }, question] = messages;
  const quote = /<end>(.*)<\/end>/s.exec(question?.content ?? "")?.[1];
  const rest = ANSWER.slice(said.content.length).split(/(?= )/);
  const chunk = (delta, finish_reason = null) =>
    frame({
      id: `from-${model}`,
      object: "chat.completion.chunk",
      model,
      choices: [{ index: 0, delta, finish_reason }],
    });
  const words = (quote ? [quote, ...rest] : rest).map((content) => chunk({ content }));
  return [chunk({ role: "assistant" }), ...words, chunk({}, "stop"), "data: [DONE]\n\n"];
}

// Each of these is a reply, as a function of the request's body.
function answers(body) {
  if (body.stream) return streamOf(framesFor(body).join(""));
  const choice = { index: 0, message: { role: "assistant", content: ANSWER }, finish_reason: "stop" };
  return json(200, { object: "chat.completion", model: body.model, choices: [choice] });
}
const refuses =
  (status, error = {}, headers = {}) =>
  ({ model }) =>
    json(status, { error: { message: `${status} from ${model}`, ...error } }, headers);
const breaksAfter = (words, ending) => (body) =>
  streamOf(
    framesFor(body)
      .slice(0, 1 + words)
      .join(""),
    ending,
  );
const reportsInStream = (error) => () => streamOf(`${frame({ error })}data: [DONE]\n\n`);
const resets = () => ({ ending: "reset" });
const staysSilent = () => ({ ending: "silence" });

const OUTAGES = [
  ["429", refuses(429)],
  ["500", refuses(500)],
  ["502", refuses(502)],
  ["503", refuses(503)],
  ["reset", resets],
];

/** `big` and `small` list each model's replies. The last one is repeated. */
async function play({ big, small = [answers], stream = true, env = {}, body = {}, budget, path }) {
  const scripts = { big: [...big], small: [...small] };
  const setup = {
    env: { UPSTREAM_KIND: "vllm", THROUGHLINE_FALLBACKS: "big=small", ...env },
    path: path ?? "/v1/chat/completions",
    body: { ...QUESTION, stream, ...body },
    spec: { streams: stream },
    budget,
  };
  const { requests, reply } = await playRun(setup, ({ text }) => {
    const request = JSON.parse(text);
    const script = scripts[request.model.toLowerCase()];
    return (script.length > 1 ? script.shift() : script[0])(request);
  });
  const bodies = requests.map(({ text }) => JSON.parse(text));
  return {
    reply,
    bodies,
    asked: bodies.map(({ model }) => model).join(" "),
    times: requests.map(({ at }) => at),
    got: await readWithSdk(reply, stream),
  };
}

async function readWithSdk(reply, stream) {
  const { completions } = new OpenAI({ apiKey: "ada", maxRetries: 0, fetch: fetchOf(reply) }).chat;
  try {
    const { model, choices } = await (stream
      ? completions.stream(QUESTION).finalChatCompletion()
      : completions.create(QUESTION));
    return { model, text: choices[0].message.content, finish: choices[0].finish_reason };
  } catch (error) {
    return { status: error.status, error: error.error?.message ?? "broken" };
  }
}

const wholeFrom = (model) => ({ model, text: ANSWER, finish: "stop" });

function emptyBudget() {
  const budget = new AttemptBudget();
  while (budget.spend());
  return budget;
}

describe.each([
  ["a client that streams", true],
  ["a client that does not stream", false],
])("%s", (_, stream) => {
  test("gets the first model's answer, for one request, if nothing fails", async () => {
    const { bodies, got } = await play({ stream, big: [answers] });
    expect({ bodies, got }).toEqual({ bodies: [{ ...QUESTION, stream }], got: wholeFrom("big") });
  });

  test.each(OUTAGES)("has one %s retried on the same model", async (_, fails) => {
    expect(await play({ stream, big: [fails, answers] })).toMatchObject({
      asked: "big big",
      got: wholeFrom("big"),
    });
  });

  test.each(OUTAGES)("gets the other model's answer after a third %s", async (_, fails) => {
    const { asked, bodies, times, got } = await play({ stream, big: [fails], body: { seed: 7 } });
    expect({ asked, got }).toEqual({ asked: "big big big small", got: wholeFrom("small") });
    expect(bodies[3]).toEqual({ ...bodies[0], model: "small" });
    expect(times).toEqual([0, 275, 800, 800]);
  });

  test.each(OUTAGES)(
    "has a %s sent straight to the other model when the budget is empty",
    async (_, fails) => {
      const run = await play({ stream, big: [fails], budget: emptyBudget() });
      expect(run).toMatchObject({ asked: "big small", times: [0, 0], got: wholeFrom("small") });
    },
  );

  test("gets the other model's answer after one silence", async () => {
    const byDefault = await play({ stream, big: [staysSilent] });
    const limit = (stream ? 4 : 10) * MINUTE;
    expect(byDefault).toMatchObject({ asked: "big small", times: [0, limit], got: wholeFrom("small") });
    const { times } = await play({ stream, big: [staysSilent], env: { THROUGHLINE_IDLE_TIMEOUT: "5s" } });
    expect(times).toEqual([0, 5000]);
  });

  test.each([
    [400, { code: "context_length_exceeded" }],
    [400, { message: "This model's maximum context length is 4096 tokens." }],
    [400, { message: "request (1500 tokens) exceeds the available context size (1024 tokens)" }],
    [500, { message: "Context size has been exceeded." }],
  ])("gets the other model's answer at once after a %i with %j", async (status, error) => {
    const run = await play({ stream, big: [refuses(status, error)] });
    expect(run).toMatchObject({ asked: "big small", times: [0, 0], got: wholeFrom("small") });
  });

  test("has a rate limit on tokens retried, and not taken for a lack of context", async () => {
    const { asked } = await play({ stream, big: [refuses(429, { message: "Too many tokens." }), answers] });
    expect(asked).toBe("big big");
  });

  test.each([429, 500, 502, 503])("has the Retry-After of a %i honoured", async (status) => {
    const asksFor = (wait) => play({ stream, big: [refuses(status, {}, { "retry-after": wait }), answers] });
    expect(await asksFor("7")).toMatchObject({ asked: "big big", times: [0, 7025] });
    expect(await asksFor(new Date(9000).toUTCString())).toMatchObject({ asked: "big big", times: [0, 9025] });
    // That is longer than a mend may take.
    expect(await asksFor("120")).toMatchObject({ asked: "big small", times: [0, 0] });
  });

  test.each([
    [400, { code: "content_filter" }, {}],
    [401, {}, {}],
    [403, {}, {}],
    [404, { code: "model_not_found" }, {}],
    [422, {}, {}],
    [500, {}, { "x-should-retry": "false" }],
  ])("gets a refusal with %i %j %j as it came", async (status, error, headers) => {
    const refusal = refuses(status, error, headers);
    const { asked, reply } = await play({ stream, big: [refusal] });
    expect(asked).toBe("big");
    expect(reply).toMatchObject({ status, headers, text: refusal(QUESTION).bytes.toString() });
  });

  test("gets a refusal that follows a retry", async () => {
    const run = await play({ stream, big: [refuses(503), refuses(400)] });
    expect(run).toMatchObject({ asked: "big big", got: { status: 400, error: "400 from big" } });
  });

  test.each([...OUTAGES, ["404", refuses(404)], ["silence", staysSilent]])(
    "gets the first failure, with its headers, if the other model fails with a %s",
    async (_, fails) => {
      const big = [refuses(429, {}, { "retry-after": "1" }), refuses(503)];
      const { asked, got, reply } = await play({ stream, big, small: [fails] });
      expect({ asked, got }).toEqual({
        asked: "big big big small",
        got: { status: 429, error: "429 from big" },
      });
      expect(reply.headers["retry-after"]).toBe("1");
    },
  );

  test("gets the first model's error if neither has the context", async () => {
    const tooLong = [refuses(400, { code: "context_length_exceeded" })];
    const run = await play({ stream, big: tooLong, small: tooLong });
    expect(run).toMatchObject({ asked: "big small", got: { status: 400, error: "400 from big" } });
  });

  test.each(OUTAGES)("gets the first model's reset if the other fails with a %s", async (_, fails) => {
    const run = await play({ stream, big: [resets], small: [fails] });
    expect(run).toMatchObject({
      asked: "big big big small",
      reply: { breaks: true },
      got: { error: "broken" },
    });
  });

  test("has the first model again as soon as it is back", async () => {
    const budget = new AttemptBudget();
    for (let request = 0; request < 20; request++) await play({ stream, budget, big: [refuses(503)] });
    expect(await play({ stream, budget, big: [answers] })).toMatchObject({
      asked: "big",
      got: wholeFrom("big"),
    });
  });

  test.each(OUTAGES)("adds little to a lasting outage of both models, with a %s", async (_, fails) => {
    const budget = new AttemptBudget();
    const attempts = [];
    for (let request = 0; request < 50; request++)
      attempts.push((await play({ stream, budget, big: [fails], small: [fails] })).bodies.length);
    // The budget's ten retries go first. After them, one request in five has a retry.
    expect(attempts.slice(0, 10)).toEqual([4, 4, 4, 4, 4, 3, 2, 2, 2, 3]);
    expect(attempts.slice(10)).toEqual(Array(8).fill([2, 2, 2, 2, 3]).flat());
  });
});

describe.each([
  ["by prefix", "vllm"],
  ["by asking", "openai"],
])("a stream that is continued %s", (_, kind) => {
  const env = { UPSTREAM_KIND: kind };
  /** When it is asked, a model first repeats the quote, which is one chunk here. */
  const repeat = Number(kind === "openai");

  test.each(["reset", "end"])("ends whole on the other model after a third early %s", async (ending) => {
    const big = [breaksAfter(2, ending), breaksAfter(repeat + 1, ending)];
    const { asked, got, reply, bodies } = await play({ env, big });
    expect({ asked, got }).toEqual({ asked: "big big big small", got: wholeFrom("small") });
    expect(bodies[3].messages[1]).toEqual({ role: "assistant", content: WORDS.slice(0, 4).join("") });

    const chunks = eventsIn({ text: reply.text.replace(/^id: .*\n/gm, "") });
    const textBy = (name) =>
      chunks
        .flatMap(({ model, choices }) => (model === name ? (choices[0].delta.content ?? []) : []))
        .join("");
    expect([textBy("big"), textBy("small")]).toEqual([WORDS.slice(0, 4).join(""), WORDS.slice(4).join("")]);
    expect(new Set(chunks.map(({ id }) => id))).toEqual(new Set(["from-big"]));
  });

  test("ends whole if the other model breaks too", async () => {
    const breaks = breaksAfter(repeat + 1, "reset");
    const run = await play({ env, big: [breaksAfter(2, "reset"), breaks], small: [breaks, breaks, answers] });
    expect(run).toMatchObject({ asked: "big big big small small small", got: wholeFrom("small") });
  });

  test("ends whole on the other model after one stall", async () => {
    const run = await play({ env, big: [breaksAfter(3, "silence")] });
    expect(run).toMatchObject({ asked: "big small", times: [0, 4 * MINUTE], got: wholeFrom("small") });
  });

  test("ends whole if the first model then stays away, even with an empty budget", async () => {
    const run = await play({ env, big: [breaksAfter(3, "reset"), refuses(503)], budget: emptyBudget() });
    expect(run).toMatchObject({ asked: "big big big small", got: wholeFrom("small") });
  });

  test("ends whole if the text so far no longer fits the first model's context", async () => {
    const big = [breaksAfter(3, "reset"), refuses(400, { code: "context_length_exceeded" })];
    expect(await play({ env, big })).toMatchObject({ asked: "big big small", got: wholeFrom("small") });
  });

  test("stays with the other model after a takeover", async () => {
    const small = [breaksAfter(3, "death_after_write"), answers];
    const run = await play({ env, big: [refuses(503)], small });
    expect(run).toMatchObject({ asked: "big big big small small", got: wholeFrom("small") });
  });

  test("breaks after a minute if both models then stay away", async () => {
    const { got, times } = await play({
      env,
      big: [breaksAfter(3, "reset"), refuses(503)],
      small: [refuses(503)],
    });
    expect(got).toEqual({ status: undefined, error: "broken" });
    expect({ attempts: times.length, last: times.at(-1) }).toEqual({ attempts: 16, last: 800 + MINUTE });
  });
});

describe("an error inside a stream", () => {
  test("gives way at once if the context is too long", async () => {
    const tooLong = [reportsInStream({ code: 400, message: "The maximum context length is 4096 tokens." })];
    expect(await play({ big: tooLong })).toMatchObject({
      asked: "big small",
      times: [0, 0],
      got: wholeFrom("small"),
    });
    const both = await play({ big: tooLong, small: tooLong });
    expect(both).toMatchObject({ asked: "big small", got: { error: expect.stringContaining("4096") } });
  });

  test("is the client's if it refuses the content", async () => {
    const run = await play({ big: [reportsInStream({ code: "content_filter", message: "No." })] });
    expect(run).toMatchObject({ asked: "big", got: { error: "No." } });
  });

  test("gets three further attempts in all, since some SDKs retry it too", async () => {
    const overloaded = (message) => [reportsInStream({ code: "overloaded", message })];
    const outage = { big: overloaded("First."), small: overloaded("Second.") };
    const got = { error: "First." };
    expect(await play(outage)).toMatchObject({ asked: "big big big small", got });
    expect(await play({ ...outage, budget: emptyBudget() })).toMatchObject({ asked: "big small", got });
  });
});

test.each([
  ["another model's is named", { env: { THROUGHLINE_FALLBACKS: "other=small" } }],
  ["the request lets the server act", { body: { tools: [{ type: "mcp" }] } }],
  ["the path is a hosted agent's", { path: "/agents/mine/chat/completions" }],
])("there is no fallback, and no retry of a status, if %s", async (_, setup) => {
  const run = await play({ big: [refuses(503)], ...setup });
  expect(run).toMatchObject({ asked: "big", got: { status: 503, error: "503 from big" } });
});

test("a fallback's own fallback is not followed", async () => {
  const env = { THROUGHLINE_FALLBACKS: "big=small,small=big" };
  const { asked } = await play({ env, big: [refuses(503)], small: [refuses(503)] });
  expect(asked).toBe("big big big small");
});

describe("the setting", () => {
  const load = (value) =>
    loadConfig({ UPSTREAM_URL: "example.test", THROUGHLINE_FALLBACKS: value }).fallbacks;

  test("may have spaces and a trailing comma, and keeps the spelling of the model that is sent", () => {
    expect([...load(" Qwen/Qwen3-32B = Qwen/Qwen3-8B ,llama3:70b=llama3:8b, ")]).toEqual([
      ["qwen/qwen3-32b", "Qwen/Qwen3-8B"],
      ["llama3:70b", "llama3:8b"],
    ]);
    expect(load(" ")).toBeUndefined();
  });

  test("matches a request's model in any letter case", async () => {
    const run = await play({
      env: { THROUGHLINE_FALLBACKS: "BIG=Small" },
      body: { model: "Big" },
      big: [refuses(503)],
    });
    expect(run.asked).toBe("Big Big Big Small");
  });

  test.each(["big", "big=", "=small", "big:small", "big=small=tiny", "big=small,tiny", "a=b;c=d", "a=b c=d"])(
    "names the mistake in %j",
    (value) => {
      const fault = `THROUGHLINE_FALLBACKS must be pairs such as model=other, comma-separated (it is "${value}")`;
      expect(() => load(value)).toThrow(expect.objectContaining({ faults: [fault] }));
    },
  );

  test("names a model that is given twice", () => {
    const faults = [expect.stringContaining("THROUGHLINE_FALLBACKS names Big twice")];
    expect(() => load("big=small,Big=tiny")).toThrow(expect.objectContaining({ faults }));
  });
});
