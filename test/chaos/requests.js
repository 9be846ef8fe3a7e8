/** What a client that knows nothing of the gateway sends, and where to. */
import { setTimeout as sleep } from "node:timers/promises";
import { scriptOf } from "../../dist/simulator/supervisor/script.js";
import { DEFAULT_SWITCHES } from "../../dist/simulator/supervisor/switches.js";
import { PROTOCOLS } from "./protocols/protocols.js";
import { MARKER, taskOf } from "./task.js";

export const HOLDS = ["auto", "none", "calls", "thinking", "all"];

/** The gateway makes no run of a response that is not stored and belongs to a conversation. */
const PASSED_THROUGH = { store: false, conversation: "conv_1", reasoning: { summary: "auto" } };
/** The simulator searches in every turn, which the real API does only for a request that declares the tool. */
const WEB_SEARCH = { type: "web_search_20250305", name: "web_search" };
const CODE_EXECUTION = { type: "code_execution_20250825", name: "code_execution" };

/** The history of a client that has been asked to approve the task's first call, and does. */
function approving(prompt) {
  const [say, ask] = scriptOf(taskOf(prompt), prompt, 1, DEFAULT_SWITCHES).map(({ item }) => item);
  const approval = { type: "mcp_approval_response", approval_request_id: ask.id, approve: true };
  return [{ role: "user", content: prompt }, say, ask, approval];
}

const REQUESTS = {
  databricks: ({ prompt, plan }, token, random) => ({
    path: "/databricks/v1/responses",
    headers: {
      authorization: `Bearer ${token}`,
      "x-throughline-dialect": random.pick(["upstream", "openai"]),
    },
    body: { model: "agent", input: plan === "approves" ? approving(prompt) : prompt },
  }),
  anthropic: ({ prompt, plan }, token) => ({
    path: "/anthropic/v1/messages",
    headers: { "x-api-key": token, "anthropic-version": "2023-06-01" },
    body: {
      model: "claude",
      max_tokens: 1000,
      messages: [{ role: "user", content: prompt }],
      tools: plan === "acts" ? [WEB_SEARCH, CODE_EXECUTION] : [WEB_SEARCH],
    },
  }),
  // A response echoes its model, which is how the simulator's are traced to their turns.
  openai: ({ prompt, name, plan }, token) => ({
    path: "/openai/v1/responses",
    headers: { authorization: `Bearer ${token}` },
    body: { model: name, input: prompt, ...(plan === "passes" && PASSED_THROUGH) },
  }),
};

export const KINDS = Object.keys(REQUESTS);

function holdingRequest(turn, token) {
  const request = PROTOCOLS[turn.kind].requestOf(turn, token);
  return { ...request, path: `/${turn.kind}${request.path}` };
}

/** The body is written as no serialiser would write it, so that one which was parsed and written again differs. */
export function requestOf(turn, number, random) {
  const build = REQUESTS[turn.kind] ?? holdingRequest;
  const { path, headers, body } = build(turn, `${MARKER}-user${number % 7}`, random);
  return {
    method: "POST",
    path,
    headers: {
      ...headers,
      "content-type": "application/json",
      "x-turn": turn.name,
      ...(turn.hold && { "x-throughline-hold": turn.hold }),
    },
    body: `{ "temperature": 1.0, ${JSON.stringify({ ...body, stream: turn.streams }).slice(1)}`,
    // A connection that was closed while idle would look like a failure of the gateway.
    fresh: true,
  };
}

export async function serverFor({ edge }, world, random) {
  if (edge) return random.pick(world.edges);
  // Requests to an empty pool would fail in no time, and use up the campaign's runs.
  while (!world.someReplica(random)) await sleep(50);
  return world.someReplica(random);
}
