import { expect, onTestFinished, test } from "vitest";
import { launch } from "../support/processes.ts";

test("in the short comparison, no client is worse off behind the gateway", async () => {
  const comparison = launch(process.execPath, ["test/compare/compare.js", "--short"], {}, ".");
  // It ends its own gateway on SIGTERM, and could not on SIGKILL.
  onTestFinished(() => comparison.kill("SIGTERM"));
  const { code, stdout, stderr } = await comparison.exited;
  expect(code, stdout.replace(/^(better|same) .*\n/gm, "") + stderr).toBe(0);
  // A gateway that only relayed would be no worse either.
  expect(stdout).toMatch(/^better +Messages .* reset in text /m);
  expect(stdout).toMatch(/^better +Responses .* reset in text /m);
  for (const upstream of ["Messages", "Responses with store: false", "Chat Completions by asking"]) {
    const mended = (cell: string) => new RegExp(`^better +${upstream} .* \\| ${cell} +\\(answer: whole`, "m");
    expect(stdout).toMatch(mended("reset between parallel calls"));
    expect(stdout).toMatch(mended("overload in thinking, hold all"));
  }
  expect(stdout).toMatch(/^better +Chat Completions by prefix .* abort in text +\(answer: whole/m);
  expect(stdout).toMatch(/^better +Chat Completions with a fallback .* lack of context .*\(answer: whole/m);
});
