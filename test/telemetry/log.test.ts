import { once } from "node:events";
import { createInterface } from "node:readline";
import { expect, test } from "vitest";
import { launch } from "../support/processes.ts";

const LOG = new URL("../../dist/telemetry/log.js", import.meta.url);

/** A process that logs one line, and runs `script` when it is told that the line has arrived. */
async function logging(script, setUp = "") {
  const program = `
    const log = (await import("${LOG}")).createLogger("info");
    ${setUp}
    log.info("first");
    process.stdin.once("data", () => { ${script} });`;
  const launched = launch(process.execPath, ["--input-type=module", "-e", program]);
  await once(createInterface(launched.child.stdout), "line");
  launched.child.stdin.write("go");
  const messages = () =>
    launched.output.stdout
      .split("\n")
      .slice(1, -1)
      .map((line) => JSON.parse(line).msg);
  return { ...launched, messages };
}

test("lines that share a write arrive in order, with no later line to push them out", async () => {
  const { messages } = await logging('for (const line of "abc") log.info(line)');
  await expect.poll(messages).toEqual(["a", "b", "c"]);
});

test.each([
  ["ends by itself", "process.stdin.destroy()"],
  ["exits", "process.exit(1)"],
  ["crashes", "throw new Error()"],
])("a process that %s loses no line, even if a pipe cannot take them all at once", async (_, ending) => {
  const { exited, messages } = await logging(
    `for (let n = 0; n < 2000; n++) log.info({ padding: "x".repeat(200) }, String(n)); ${ending}`,
    // The time for gathering never ends, so all of these lines are still waiting.
    "globalThis.setTimeout = () => ({ unref: () => 1 });",
  );
  await exited;
  expect(messages()).toEqual(Array.from({ length: 2000 }, (_, n) => String(n)));
});
