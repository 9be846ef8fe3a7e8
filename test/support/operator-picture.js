/**
 * `npm run picture` makes the README's picture again. It sends mixed traffic from the simulators through two
 * replicas on a real Redis, and photographs the operator page with a mended run open.
 */
import { randomBytes } from "node:crypto";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";
import { loadConfig } from "../../dist/config/config.js";
import { startGateway } from "../../dist/server/gateway.js";
import { startChatSimulator } from "../../dist/simulator/chat/simulator.js";
import { startMessagesSimulator } from "../../dist/simulator/messages/simulator.js";
import { startBackgroundSimulator } from "../../dist/simulator/responses/simulator.js";
import { startSimulator } from "../../dist/simulator/supervisor/simulator.js";
import { find } from "./programs.js";
import { startRedis } from "./redis-server.js";

const PICTURE = fileURLToPath(new URL("../../docs/operator-page.png", import.meta.url));

/** By a request's prompt, what happens to each of its legs in turn. */
const FAULTS = {
  mended: [undefined, { cutAfter: 7, how: "reset" }, { status: 529, type: "overloaded_error" }],
  cut: [{ cutAfter: 6, how: "reset" }],
  refused: [{ status: 404, type: "not_found_error" }],
};
const fault = ({ text }) => FAULTS[/prompt:(\w+)/.exec(text)?.[1]]?.shift();

const redis = await startRedis();
const upstreams = {
  ANTHROPIC: ["anthropic", await startMessagesSimulator({ deltaMs: 40, fault })],
  OPENAI: ["openai", await startBackgroundSimulator({ deltaMs: 10 })],
  VLLM: ["vllm", await startChatSimulator({ deltaMs: 10, fault })],
  AGENTS: ["databricks", await startSimulator({ toolMs: 200, approvalStep: 3 })],
};
const env = {
  PORT: "0",
  ADMIN_PORT: "0",
  LOG_LEVEL: "error",
  REDIS_URL: redis.url,
  THROUGHLINE_SECRET: randomBytes(32).toString("hex"),
  THROUGHLINE_DRAIN: "0s",
};
for (const [name, [kind, { url }]] of Object.entries(upstreams)) {
  env[`THROUGHLINE_UPSTREAM_${name}_URL`] = url;
  env[`THROUGHLINE_UPSTREAM_${name}_KIND`] = kind;
}
const replicas = [await startGateway(loadConfig(env)), await startGateway(loadConfig(env))];

let sent = 0;
async function post(path, body) {
  const response = await fetch(replicas[sent++ % replicas.length].url + path, {
    method: "POST",
    headers: {
      authorization: "Bearer ada",
      "anthropic-version": "2023-06-01",
      "content-type": "application/json",
    },
    body: JSON.stringify({ stream: true, ...body }),
  });
  return response.text();
}
const said = (prompt) => [{ role: "user", content: `prompt:${prompt} ${sent}` }];
const claude = (prompt) =>
  post("/anthropic/v1/messages", { model: "claude-sonnet", max_tokens: 4000, messages: said(prompt) });
const openai = (prompt) => post("/openai/v1/responses", { model: "gpt-5", input: said(prompt) });
const vllm = (prompt, more) =>
  post("/vllm/v1/chat/completions", {
    model: "qwen3",
    messages: said(prompt),
    stream_options: { include_usage: true },
    ...more,
  });
const agent = (prompt) => post("/agents/v1/responses", { model: "sales-supervisor", input: said(prompt) });

const browser = await chromium.launch({ executablePath: find("chromium") });
try {
  for (let round = 0; round < 4; round++)
    await Promise.all([claude, claude, claude, openai, openai, vllm, vllm].map((ask) => ask("plain")));
  await Promise.all([vllm("plain", { n: 2 }), vllm("plain", { n: 2 })]);
  await Promise.all([claude("refused"), vllm("cut"), openai("plain"), agent("plain")]);
  const [messageId] = /msg_\w+/.exec(await claude("mended"));

  const page = await browser.newPage({
    viewport: { width: 1280, height: 1120 },
    deviceScaleFactor: 1.5,
    timezoneId: "UTC",
  });
  await page.goto(replicas[0].admin);
  await page.getByRole("searchbox").fill(messageId);
  await page.locator("#detail-id").waitFor();
  await page.getByRole("searchbox").blur();
  // Each replica adds its counts to the fleet's every few seconds.
  await page.waitForTimeout(8000);
  await page.screenshot({ path: PICTURE });
} finally {
  await browser.close();
  await Promise.all(replicas.map((replica) => replica.stop()));
  await Promise.all([redis.stop(), ...Object.values(upstreams).map(([, upstream]) => upstream.close())]);
}
