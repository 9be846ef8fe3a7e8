/** The file in which each replica's witness notes the run that a request was given, or that it was turned away. */
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export function openGiven() {
  const folder = mkdtempSync(join(tmpdir(), "throughline-chaos-"));
  const path = join(folder, "given.jsonl");
  writeFileSync(path, "");
  process.on("exit", () => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  const read = () =>
    readFileSync(path, "utf8")
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  return { path, read };
}
