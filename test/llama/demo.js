/** `npm run demo:llama`. Kills a real llama.cpp in mid-answer, and compares each answer with one that had no fault. */
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { startBalancer } from "../../dist/cli/demo/balancer.js";
import { heading, remark } from "../../dist/cli/demo/screen.js";
import { startGateway, startOwnRedis } from "../support/children.js";
import { ensure } from "../support/programs.js";
import { askAtOnce, differenceFrom, TOKENS } from "./client.js";
import { SLOTS, startLlama } from "./llama-server.js";
import { tinyModel } from "./tiny-model.js";

const TIME_LIMIT = 300_000;

/** The runs that a gateway has had to mend. An answer that was over before its fault would prove nothing. */
const mended = new Set();
let expected;
let hasFailed = false;

function gatewayFor(upstream, redis) {
  const env = { UPSTREAM_KIND: "vllm", THROUGHLINE_LEASE: "2s" };
  return startGateway(upstream, redis, env, ({ msg, run }) => msg === "interruption" && mended.add(run));
}

async function differencesAfter(fault, url, count) {
  const answers = await askAtOnce(url, count, fault);
  return answers.flatMap((answer, at) => differenceFrom(expected[at], answer) ?? []);
}

async function showUnprotected(label, { url }, count, fault) {
  const differences = await differencesAfter(fault, url, count);
  const example = differences.length > 0 ? ` The client got ${differences[0]}.` : "";
  remark("yellow", `${label}: ${count - differences.length} of ${count} whole.${example}`);
}

async function showProtected(label, { url }, count, fault) {
  mended.clear();
  const differences = await differencesAfter(fault, url, count);
  const isGood = differences.length === 0 && mended.size === count;
  hasFailed ||= !isGood;
  remark(
    isGood ? "green" : "red",
    `${label}: ${count - differences.length} of ${count} the same, byte for byte. ${mended.size} broken and mended.`,
  );
  for (const difference of differences) remark("red", `  The client got ${difference}.`);
  if (mended.size < count) remark("red", "  The fault missed an answer, so this shows nothing. Try again.");
}

async function askWithNoFault(llama) {
  heading("With no fault, straight from llama.cpp");
  expected = await askAtOnce(llama.url, SLOTS);
  const bad = expected.find(({ text, error }) => error !== undefined || text.length !== TOKENS);
  if (bad) throw new Error(`llama.cpp gave ${bad.text.length} of ${TOKENS} bytes. ${bad.error ?? ""}`);
  remark(
    "dim",
    `${SLOTS} answers of ${TOKENS} bytes, such as ${JSON.stringify(expected[0].text.slice(0, 48))}…`,
  );
}

async function restartServer(llama) {
  const gateway = await gatewayFor(llama);
  for (const [title, count] of [
    ["1. kill -9 of llama.cpp in mid-answer, and a restart", 1],
    [`2. The same, with ${SLOTS} streams at once`, SLOTS],
  ]) {
    heading(title);
    await showUnprotected("Directly", llama, count, llama.restart);
    await showProtected("Through Throughline", gateway, count, llama.restart);
  }
}

async function loseOneOfTwoServers(first, second) {
  heading("3. Two servers behind a balancer. kill -9 of the one that is answering, which stays away");
  const balancer = { url: await startBalancer([first.url, second.url]) };
  await showUnprotected("Directly", balancer, 1, first.kill);
  await first.restart();
  await showProtected("Through Throughline", await gatewayFor(balancer), 1, first.kill);
}

async function loseReplica(llama) {
  heading("4. kill -9 of the gateway's own replica in mid-answer");
  const alone = await gatewayFor(llama);
  await showUnprotected("With no edge", alone, 1, alone.kill);
  const redis = await startOwnRedis();
  const replicas = await Promise.all([gatewayFor(llama, redis), gatewayFor(llama, redis)]);
  const pool = { url: await startBalancer(replicas.map(({ url }) => url)) };
  const edge = await startGateway(pool, undefined, { UPSTREAM_KIND: "throughline" });
  await showProtected("With an edge and a second replica", edge, 1, replicas[0].kill);
}

/** `children.js` ends the processes that the demo has started. */
function fail(error) {
  console.error(error.message);
  process.exit(1);
}

process.on("uncaughtException", fail);
const program = process.env.LLAMA_SERVER ? resolve(process.env.LLAMA_SERVER) : ensure("llama-server");
ensure("redis-server");
setTimeout(fail, TIME_LIMIT, new Error(`The demo did not end within ${TIME_LIMIT / 1000} s.`));

const folder = mkdtempSync(join(tmpdir(), "throughline-llama-"));
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
const model = join(folder, "tiny.gguf");
writeFileSync(model, tinyModel());
console.log(`The server is ${program}, with a tiny model of random weights that writes nonsense.`);
console.log("The client is the openai SDK, unchanged, with its retries off.");

const [first, second] = await Promise.all([startLlama(program, model), startLlama(program, model)]);
await askWithNoFault(first);
await restartServer(first);
await loseOneOfTwoServers(first, second);
await loseReplica(second);
heading(hasFailed ? "FAILED: see above." : "Every answer through Throughline was the same as with no fault.");
process.exit(hasFailed ? 1 : 0);
