import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ask, saidIn } from "../support/client.ts";
import { cli, scratch, serving } from "../support/processes.ts";
import { find } from "../support/programs.js";
import { simulator } from "../support/stage.ts";

test("--version prints the package's", async () => {
  expect((await cli(["--version"])).stdout.trim()).toBe(
    JSON.parse(readFileSync("package.json", "utf8")).version,
  );
});

test("faulty settings and unknown commands exit with 2 and no stack", async () => {
  const faulty = await cli([], { PORT: "x" });
  expect([faulty.code, faulty.stderr]).toEqual([
    2,
    expect.stringMatching(/2 faults:\n {2}- PORT.*\n {2}- UPSTREAM_URL.*\n$/),
  ]);
  expect(await cli(["srve"])).toMatchObject({ code: 2, stderr: expect.stringContaining("Unknown command") });
  expect(await cli(["simulate", "--lifecycle", "odd"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("sparse"),
  });
});

test("it serves from a .env saved on Windows, logs JSON with no content, and exits 0 on SIGTERM", async () => {
  const upstream = await simulator();
  const folder = scratch();
  writeFileSync(
    join(folder, ".env"),
    `\uFEFFPORT=1\r\n# a comment\r\n  \r\nUPSTREAM_URL="${upstream.url}/"\r\n`,
  );
  const proxy = await serving([], { PORT: "0" }, folder);
  expect((await proxy.call("GET", "/healthz")).status).toBe(200);
  expect((await proxy.call("GET", "/readyz")).status).toBe(200);

  const answer = await proxy.as("token-of-ada").post(ask("private question"));
  expect(saidIn(answer.items)).toEqual(upstream.whole("private question"));
  const { code, stdout } = await proxy.kill("SIGTERM");
  expect(code).toBe(0);
  const ofRun = proxy.logs.filter((line) => line.run === answer.id).map((line) => line.msg);
  expect(ofRun).toEqual(["run started", "checkpoint", "checkpoint", "checkpoint", "run ended"]);
  expect(stdout).not.toMatch(/private question|token-of-ada|checking/);
});

test("the simulator runs as a command, with its switches", async () => {
  const upstream = await serving([
    "simulate",
    "--port",
    "0",
    "--steps",
    "1",
    "--delta-ms",
    "0",
    "--tool-ms",
    "0",
    "--sends-done",
    "False",
  ]);
  const answer = await upstream.post();
  expect(saidIn(answer.items)).toHaveLength(3);
  expect(answer.text).not.toContain("[DONE]");
});

test("the demo shows the task cut off and then whole", async () => {
  const { code, stdout } = await cli(["demo"]);
  expect(code).toBe(0);
  expect(stdout).toMatch(
    /after 2 of 5 steps.*Here is the answer.*One completed response from 3 requests to the agent, with 5 of 5 steps/s,
  );
});

test("the failover demo kills a replica under a client that reads one stream to its end", async () => {
  const { code, stdout } = await cli(["demo", "--failover"], { PATH: dirname(find("redis-server")) });
  expect(code).toBe(0);
  expect(stdout).toMatch(
    /kill -9.*Here is the answer.*completed, with 4 tool calls for 4 steps.*one stream/s,
  );
  expect(await cli(["demo", "--failover"], { PATH: "" })).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("redis-server"),
  });
});

test("the steering demo turns from Rome to Paris", async () => {
  const { code, stdout } = await cli(["demo", "--steer"]);
  expect(code).toBe(0);
  expect(stdout).toMatch(/Rome.*ended incomplete: steered.*days in Paris are planned/s);
});
