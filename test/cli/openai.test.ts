import { expect, onTestFinished, test } from "vitest";
import { ANSWER, startBackgroundSimulator } from "../../src/simulator/responses/simulator.ts";
import { cli, serving } from "../support/processes.ts";

const inMidText = ({ delta }) => delta === "is 88 km²" && new Promise(() => {});

async function probe(options, args = [], keys = { OPENAI_API_KEY: "private-key" }) {
  const beforeEvent = (event) => upstream.requests.at(-1).body?.store !== false && inMidText(event);
  const upstream = await startBackgroundSimulator({ beforeEvent, ...options });
  onTestFinished(() => upstream.close());
  const env = { UPSTREAM_URL: upstream.url, UPSTREAM_KIND: "openai", ...keys };
  return { ...(await cli(["probe", "gpt", "--prompt", "private", ...args], env)), ...upstream };
}

const QUESTIONS = ["background", "numbered", "again", "exclusive", "partial", "cancel"];
const all = (verdict) => Object.fromEntries(QUESTIONS.map((name) => [name, verdict]));
const USUAL = { ...all("confirmed"), partial: "contradicted" };

const VERDICT = /^(confirmed|contradicted|not seen)/gm;

function verdictsIn(stdout) {
  const verdicts = stdout.match(VERDICT).slice(0, QUESTIONS.length);
  return Object.fromEntries(verdicts.map((verdict, index) => [QUESTIONS[index], verdict]));
}

const failing = (at, status) => ({
  fault: (_, index) => (index === at ? { status, message: "private" } : undefined),
});

test.each([
  [{}, USUAL],
  [{ pollShowsPartial: true }, all("confirmed")],
  [{ streamsAgainFor: 0 }, { ...USUAL, again: "contradicted", exclusive: "not seen" }],
  [{ beforeEvent: undefined }, { ...USUAL, partial: "not seen", cancel: "not seen" }],
  [failing(2, 429), { ...USUAL, again: "not seen", exclusive: "not seen" }],
  [{ flavour: "agent-server" }, { ...USUAL, cancel: "contradicted" }],
  [
    { flavour: "agent-server", hasDatabase: false },
    { ...all("not seen"), background: "contradicted", numbered: "contradicted" },
  ],
])("the probe's report for %j", async (options, verdicts) => {
  const { code, stdout, responses } = await probe(options);
  expect([code, verdictsIn(stdout), responses.length]).toEqual([0, verdicts, 4]);
  expect(stdout).not.toMatch(/private|lake|Look|resp_/);
});

test.each([
  [{}, ["confirmed", "confirmed"]],
  [{ afterQuote: "says-else" }, ["contradicted", "not seen"]],
  [{ afterQuote: "adds-nothing" }, ["contradicted", "not seen"]],
  [failing(5, 400), ["contradicted", "not seen"]],
  [failing(6, 400), ["confirmed", "contradicted"]],
  [{ fault: (_, index) => (index === 5 ? { errorAfter: 3 } : undefined) }, ["not seen", "not seen"]],
])("the probe's report on store: false (%#)", async (options, verdicts) => {
  const { stdout, requests } = await probe(options);
  expect(stdout.match(VERDICT).slice(QUESTIONS.length)).toEqual(verdicts);
  expect(requests[5].body.input).toMatchObject([
    { role: "user" },
    { type: "reasoning", encrypted_content: expect.any(String) },
    { role: "assistant", content: [{ text: "The lake is 8" }] },
    { role: "user", content: expect.stringContaining("<end>The lake is 8</end>") },
  ]);
});

test("the probe sends Azure's key and api-version with every request", async () => {
  const args = ["--path", "/agents/a/responses?api-version=v1"];
  const { stdout, requests } = await probe({ flavour: "foundry" }, args, { AZURE_OPENAI_API_KEY: "azure" });
  expect(verdictsIn(stdout)).toEqual(USUAL);
  expect(requests.map(({ headers }) => headers["api-key"])).toEqual(Array(7).fill("azure"));
  expect(requests.filter(({ path }) => !path.includes("api-version=v1"))).toEqual([]);
});

test.each([
  [{ refusesBackground: true }, "about `background`", "contradicted"],
  [failing(0, 401), "401", "not seen"],
])("the probe reports a create that fails (%#)", async (options, words, background) => {
  const { code, stdout } = await probe(options);
  expect([code, verdictsIn(stdout)]).toEqual([1, { ...all("not seen"), background }]);
  expect(stdout).toContain(words);
});

test("the probe says what it lacks", async () => {
  expect(await probe({}, [], {})).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("OPENAI_API_KEY"),
  });
});

test("the background simulator runs as a command, with its own switches", async () => {
  const switches = ["--kind", "openai", "--flavour", "agent-server", "--bare-poll", "false"];
  const { logs } = await serving(["simulate", "--port", "0", ...switches]);
  const post = (path, body) =>
    fetch(`${logs[0].url}${path}`, { method: "POST", headers: { "api-key": "key" }, body });
  const { id, object } = await (await post("/invocations", '{"input":"Hi","background":true}')).json();
  expect([object, (await post(`/responses/${id}/cancel`)).status]).toEqual(["response", 501]);
});

test("the demo shows a stream broken off and then whole", async () => {
  const { code, stdout } = await cli(["demo", "--openai"]);
  expect(code).toBe(0);
  expect(stdout).toMatch(/broken off, with 18 of.*1 create and 1 re-attach by cursor: completed/s);
  expect(stdout).toContain(`  ${ANSWER}\n`);
});
