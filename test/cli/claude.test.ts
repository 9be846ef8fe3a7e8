import { expect, onTestFinished, test } from "vitest";
import { Seam } from "../../src/protocols/mending/seam.ts";
import { BEFORE_CALLS, startMessagesSimulator } from "../../src/simulator/messages/simulator.ts";
import { cli, serving } from "../support/processes.ts";

async function probe(options, ...args) {
  const upstream = await startMessagesSimulator(options);
  onTestFinished(() => upstream.close());
  const env = { UPSTREAM_URL: upstream.url, UPSTREAM_KIND: "anthropic", ANTHROPIC_API_KEY: "private-key" };
  return { ...(await cli(["probe", "claude", ...args], env)), requests: upstream.requests };
}

const QUESTIONS = ["pause", "followUp", "cut", "quote", "mended", "merged", "call", "results"];
const all = (verdict) => Object.fromEntries(QUESTIONS.map((name) => [name, verdict]));

function verdictsIn(stdout) {
  const verdicts = stdout.match(/^(confirmed|contradicted|not seen)/gm);
  return Object.fromEntries(verdicts.map((verdict, index) => [QUESTIONS[index], verdict]));
}

const failing = (at, fault) => ({ fault: (_, index) => (index === at ? fault : undefined) });

test.each([
  [{}, {}, "Nothing seen calls for a setting"],
  [{ acceptsOwnCutsOnly: true }, { cut: "contradicted" }, "THROUGHLINE_ON_INTERRUPT=fail"],
  [{ afterQuote: "starts-again" }, {}, "Nothing seen calls for a setting"],
  [failing(5, { status: 400 }), { mended: "contradicted" }, "THROUGHLINE_ON_INTERRUPT=fail"],
  [{ callsOnlyIfNamed: true }, {}, "Nothing seen calls for a setting"],
  [failing(9, { status: 400 }), { results: "contradicted" }, "THROUGHLINE_ON_INTERRUPT=fail"],
  [{ refusesMergedTurns: true }, { merged: "contradicted" }, "several responses"],
  [failing(4, { status: 429, type: "rate_limit_error" }), { cut: "not seen" }, "rate_limit_error"],
])("the probe's report for %j", async (options, differences, words) => {
  const { code, stdout, requests } = await probe(options, "--prompt", "private");
  expect([code, verdictsIn(stdout)]).toEqual([0, { ...all("confirmed"), ...differences }]);
  expect(stdout).toMatch(/^This costs tokens/);
  expect(stdout).toContain(words);
  expect(stdout).not.toMatch(/private|Zürich|lake|look it up/);
  expect(requests).toHaveLength(10);
});

test.each(["says-else", "adds-nothing"])(
  "the probe reports a model that %s after a quote",
  async (afterQuote) => {
    const { stdout } = await probe({ afterQuote });
    expect(verdictsIn(stdout)).toEqual({
      ...all("confirmed"),
      quote: "contradicted",
      mended: "not seen",
      call: "contradicted",
      results: "not seen",
    });
    expect(stdout).toContain("THROUGHLINE_HOLD=all");
  },
);

test("the probe sends the gateway's hidden message for a lost call, and leaves it out of the next turn", async () => {
  const { requests } = await probe({});
  const [asked, next] = requests.slice(-2).map(({ body }) => body.messages);
  expect(asked.at(-1).content).toBe(new Seam(BEFORE_CALLS, ["weather"]).request);
  expect(next.slice(1).map(({ content }) => content.map(({ type }) => type))).toEqual([
    ["thinking", "text", "tool_use", "tool_use"],
    ["tool_result", "tool_result"],
  ]);
});

test("the probe says what it could not try", async () => {
  const { code, stdout } = await probe({}, "--prompt", "refuse");
  expect([code, verdictsIn(stdout)]).toEqual([
    0,
    { ...all("not seen"), quote: "confirmed", mended: "confirmed", call: "confirmed", results: "confirmed" },
  ]);
});

test.each([
  [failing(0, { status: 401, type: "authentication_error" }), [], "Leg 1 failed: 401", all("not seen")],
  [failing(1, { status: 400 }), [], "Leg 2 failed: 400", { followUp: "contradicted", merged: "not seen" }],
  [failing(1, { cutAt: 300, how: "end" }), [], "Leg 2 failed: Its stream broke off", { merged: "not seen" }],
  [failing(2, { errorAfter: 2 }), [], "Leg 3 failed: overloaded_error", { followUp: "confirmed" }],
  [{}, ["--prompt", "never finish", "--max-legs", "2"], "Leg 2 failed: It paused", { merged: "not seen" }],
])("the probe reports a task that fails (%#)", async (options, args, words, verdicts) => {
  const { code, stdout } = await probe(options, ...args);
  expect([code, stdout]).toEqual([1, expect.stringContaining(words)]);
  expect(verdictsIn(stdout)).toMatchObject(verdicts);
});

test("the probe says what it lacks", async () => {
  const env = { UPSTREAM_URL: "http://127.0.0.1:1", UPSTREAM_KIND: "anthropic" };
  const lacking = (words) => ({ code: 2, stderr: expect.stringContaining(words) });
  expect(await cli(["probe"], env)).toMatchObject(lacking("<model>"));
  expect(await cli(["probe", "claude"], env)).toMatchObject(lacking("ANTHROPIC_API_KEY"));
});

test("the Messages simulator runs as a command, with its own switches", async () => {
  const { logs } = await serving([
    "simulate",
    "--port",
    "0",
    "--after-quote",
    "says-else",
    "--kind",
    "anthropic",
  ]);
  expect((await fetch(`${logs[0].url}/v1/messages`, { method: "POST" })).status).toBe(401);
  expect((await cli(["simulate", "--kind", "anthropic", "--steps", "1"])).code).toBe(2);
  expect((await cli(["simulate", "--kind", "odd"])).stderr).toContain("databricks, anthropic");
});

test("the demo shows a paused turn cut off and then whole", async () => {
  const { code, stdout } = await cli(["demo", "--claude"]);
  expect(code).toBe(0);
  expect(stdout).toMatch(
    /pause_turn, with 19 of.*88 km².*from 3 legs: end_turn, with (\d+) of \1 characters/s,
  );
});
