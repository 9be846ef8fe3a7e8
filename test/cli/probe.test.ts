import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { STREAM_ERROR } from "../../src/simulator/supervisor/agent.ts";
import { SWITCHES } from "../../src/simulator/supervisor/switches.ts";
import { cli, scratch } from "../support/processes.ts";
import { DONE, delta, done, message, scripted, simulator } from "../support/stage.ts";

const probe = ({ url }, ...args) =>
  cli(["probe", "agent", "--prompt", "private", ...args], { DATABRICKS_HOST: url, DATABRICKS_TOKEN: "ada" });

const QUESTIONS = ["field", "after", "step", "trace", "done", "approval", "mended", "close"];
const USUAL = {
  ...Object.fromEntries(QUESTIONS.map((name) => [name, "confirmed"])),
  approval: "not seen",
  close: "not seen",
};

function verdictsIn(stdout) {
  const verdicts = stdout.match(/^(confirmed|contradicted|not seen)/gm);
  return Object.fromEntries(verdicts.map((verdict, index) => [QUESTIONS[index], verdict]));
}

test.each([
  [{}, {}, "THROUGHLINE_FOLLOW_UP_FIELD=input"],
  [{ followUpField: "either" }, {}, "THROUGHLINE_FOLLOW_UP_FIELD=input"],
  [{ followUpField: "messages" }, { field: "contradicted" }, "THROUGHLINE_FOLLOW_UP_FIELD=messages"],
  [{ afterCheckpoint: "message" }, { after: "contradicted" }, "More events follow"],
  [{ afterCheckpoint: "hang" }, { after: "contradicted" }, "It stays open"],
  [{ afterCheckpoint: "reset" }, { after: "contradicted" }, "It is reset"],
  [{ stepRestarts: true }, { step: "contradicted" }, "renumbers"],
  [{ traceCompletes: true }, { trace: "contradicted" }, "merges"],
  [{ lifecycle: "double" }, { trace: "not seen" }, "whole lifecycle"],
  [{ sendsDone: false }, { done: "contradicted" }, "looks finished"],
  [{ approvalStep: 3 }, { approval: "confirmed" }, "Legs: 2"],
  [{ approvalStep: 3, checkpointWithApproval: true }, { approval: "contradicted" }, "came together"],
  [{ acceptsInterrupted: false }, { mended: "contradicted" }, "THROUGHLINE_ON_INTERRUPT=fail"],
  [{ stopsOnClose: false }, {}, "No client can see this"],
  [{ ids: "missing", handOffOutput: true, finalDone: false, lineEnd: "crlf", splitBytes: 9 }, {}, "Legs: 2"],
  [
    { stepsPerLeg: 0 },
    { field: "not seen", after: "not seen", step: "not seen" },
    "Nothing seen calls for a setting",
  ],
])("the probe's report for the switches %j", async (switches, differences, words) => {
  const upstream = await simulator({ steps: 3, ...switches });
  const { code, stdout } = await probe(upstream);
  expect([code, verdictsIn(stdout)]).toEqual([0, { ...USUAL, ...differences }]);
  expect(stdout).toContain(words);
  expect(new Set(upstream.stepsRun("private")).size).toBe(upstream.stepsRun("private").length);
});

test.each([
  ...SWITCHES.errorForm.options.map((errorForm) => [
    { errorStep: 3, errorForm },
    `Leg 2 failed: ${STREAM_ERROR}`,
  ]),
  [
    { refuseStatus: 503, refuseBody: "html" },
    "Leg 2 failed: The upstream answered 503. The endpoint said no.",
  ],
  [{ refuseStatus: 400 }, "refused in both fields"],
  [{ refuseStatus: 403, refuseOn: "any" }, "Leg 1 failed: The upstream refused the run's credential"],
])("the probe reports the failure of %j", async (switches, words) => {
  expect(await probe(await simulator(switches))).toMatchObject({
    code: 1,
    stdout: expect.stringContaining(words),
  });
});

test("the probe does not take half a message for a finished task", async () => {
  const { code, stdout } = await probe(await scripted([delta("ha")]));
  expect([code, new Set(Object.values(verdictsIn(stdout)))]).toEqual([1, new Set(["not seen"])]);
});

test("a saved shape keeps the structure and none of the content", async () => {
  const output = {
    type: "function_call_output",
    call_id: "private",
    output: [{ type: "private_kind", text: "private" }],
  };
  const extra = {
    step: 2,
    custom_outputs: { private: 4242 },
    private: true,
    databricks_output: { trace: { type: "private" } },
  };
  const file = join(scratch(), "shape.json");
  await probe(
    await scripted([done(message("private", "private"), extra), done(output), "private", DONE]),
    "--save",
    file,
  );
  const saved = readFileSync(file, "utf8");
  expect(saved).not.toMatch(/private|4242/);
  expect(JSON.parse(saved)[0].events[0].event).toMatchObject({
    step: 2,
    other_fields: 1,
    item: { type: "message", id: "id1", content: [{ type: "output_text", text: "<string>" }] },
  });
});

test("the probe says what it lacks", async () => {
  expect(await cli(["probe", "agent"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--prompt"),
  });
  const unauthorised = await cli(["probe", "agent", "--prompt", "a"], {
    DATABRICKS_HOST: "http://127.0.0.1:1",
  });
  expect(unauthorised).toMatchObject({ code: 2, stderr: expect.stringContaining("DATABRICKS_TOKEN") });
});
