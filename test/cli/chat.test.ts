import { expect, test, vi } from "vitest";
import { probeChat } from "../../src/cli/probe/chat/probe.ts";
import { loadConfig } from "../../src/config/config.ts";
import { Connections } from "../../src/upstream/connections.ts";
import { chatAt, chatSimulator } from "../support/chat.ts";
import { cli, serving } from "../support/processes.ts";

const verdictsIn = (stdout) => stdout.match(/^(confirmed|contradicted|not seen)/gm);

/** Runs in this process, since starting another takes far longer than a probe does. */
async function probe(options) {
  const config = loadConfig({ UPSTREAM_URL: (await chatSimulator(options)).url, UPSTREAM_KIND: "vllm" });
  const [{ url, kind }] = config.upstreams;
  const upstream = new Connections(config.upstreams[0], config);
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  await probeChat(["qwen", "--prompt", "private"], { config, env: {}, url, kind, upstream });
  await upstream.close();
  const stdout = log.mock.calls.join("\n");
  return { stdout, verdicts: verdictsIn(stdout) };
}

async function command(options, env, args = []) {
  const { url, requests } = await chatSimulator(options);
  const { code, stdout } = await cli(["probe", "qwen", ...args], { UPSTREAM_URL: url, ...env });
  return { code, requests, verdicts: verdictsIn(stdout) };
}

const [YES, NO, UNSEEN] = ["confirmed", "contradicted", "not seen"];
const inTurn = (...faults) => ({ fault: (_, index) => faults[index] });

test("on the kind vllm, the probe confirms all three things with no key", async () => {
  const { code, verdicts, requests } = await command({}, { UPSTREAM_KIND: "vllm" });
  expect([code, verdicts, requests.length]).toEqual([0, [YES, YES, YES], 4]);
});

test.each([
  ["refuses a prefix", { prefix: "refuses", afterQuote: "says-else" }, [NO, NO, UNSEEN]],
  ["has passing troubles", inTurn({}, { status: 429 }, {}, { errorAfter: 0 }), [UNSEEN, YES, UNSEEN]],
])("the probe's report on a server that %s has none of its content", async (_, options, verdicts) => {
  const ran = await probe(options);
  expect(ran.verdicts).toEqual(verdicts);
  expect(ran.stdout).not.toMatch(/private|Lake|Look|UPSTREAM_KIND/);
});

test("the probe names another kind for a server that ignores a prefix unnoticed", async () => {
  const { verdicts, stdout } = await probe({ prefix: "starts-afresh", reasoning: "none" });
  expect(verdicts).toEqual([NO, YES, YES]);
  expect(stdout).toContain("Settings to use:\n  UPSTREAM_KIND=openai");
});

test("with --chat, another kind gets its own path and key, and a refusal fails the command", async () => {
  const env = { UPSTREAM_KIND: "databricks", DATABRICKS_TOKEN: "own", OPENAI_API_KEY: "other" };
  const { code, verdicts, requests } = await command(inTurn({ status: 401 }), env, ["--chat"]);
  expect([code, verdicts]).toEqual([1, [UNSEEN, UNSEEN, UNSEEN]]);
  expect(requests.map(({ path, headers }) => [path, headers.authorization])).toEqual([
    ["/serving-endpoints/chat/completions", "Bearer own"],
  ]);
});

test("the simulator's switches make one model fail", async () => {
  const switches = "--breaks status --breaks-every 1 --breaks-model Big --breaks-with-status 429";
  const simulator = await serving(`simulate --kind vllm --port 0 ${switches}`.split(" "));
  const ask = (model, messages = [{ role: "user", content: "Q" }]) =>
    chatAt(simulator).create({ model, messages });
  await expect(ask("Big")).rejects.toMatchObject({ status: 429 });
  expect((await ask("small")).choices[0].finish_reason).toBe("stop");
  await expect(ask("small", [{ role: "tool", tool_call_id: "a" }])).rejects.toMatchObject({ status: 400 });
});
