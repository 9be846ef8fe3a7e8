/** Real clients on a task with tools, two hand-offs and three checkpoints. */
import { Agent, tool as agentsTool, hostedMcpTool } from "@openai/agents";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { ask, saidIn, textOf } from "../support/client.ts";
import { agentsRunner, aiSdkModel, CHATS } from "../support/sdks.ts";
import { call, DONE, done, gateway, LAST_LEG, message, scripted, stage } from "../support/stage.ts";

const baseOf = ({ url }) => `${url}/serving-endpoints`;
const gistOf = (item) => `${item.type ?? "message"} ${item.call_id ?? ""} ${item.arguments ?? textOf(item)}`;

describe.each([
  ["a sparse stream", {}],
  ["a whole lifecycle with reasoning", { lifecycle: "full", reasoning: true, handOffOutput: true }],
])("in front of %s,", (_, switches) => {
  test.each(Object.keys(CHATS))(
    "%s gets the whole answer once, and its next turn has all of the first",
    async (name) => {
      const { upstream, proxy } = await stage(switches);
      const say = CHATS[name](baseOf(proxy));
      const plain = await (await stage(switches)).proxy.post();
      expect(await say("Q3?")).toBe(
        plain.items.flatMap((item) => (item.type === "message" ? textOf(item) : [])).join(""),
      );
      expect([upstream.requests.length, upstream.stepsRun()]).toEqual([4, [1, 2, 3, 4, 5, 6]]);

      expect(await say("Q4?")).toContain(upstream.whole("Q4?").at(-1));
      const { history } = upstream.requests[4];
      const work = (items) => items.filter(({ type }) => type !== "reasoning").map(gistOf);
      expect(work(history.slice(1, -1))).toEqual(work(plain.items));
    },
  );
});

describe("a tool of the client's own is still run by the client,", () => {
  const weather = { ...call("mine"), name: "weather" };
  const serverSide = [
    done(call("theirs")),
    done({ type: "function_call_output", call_id: "theirs", output: "rows" }),
  ];
  const definition = { description: "The weather.", execute: async () => "sunny" };

  test.each([
    [
      "with the Agents SDK",
      async (base) => {
        const tools = [agentsTool({ ...definition, name: "weather", parameters: z.object({}) })];
        return (await agentsRunner(base).run(new Agent({ name: "a", model: "agent", tools }), "Q"))
          .finalOutput;
      },
    ],
    ...[generateText, streamText].map((generate) => [
      `with the AI SDK's ${generate.name}`,
      async (base) => {
        const tools = { weather: tool({ ...definition, inputSchema: z.object({}) }) };
        return (await generate({ model: aiSdkModel(base), prompt: "Q", tools, stopWhen: stepCountIs(3) }))
          .text;
      },
    ]),
  ])("%s", async (_, run) => {
    const upstream = await scripted([...serverSide, done(weather), DONE], LAST_LEG);
    expect(await run(baseOf(await gateway(upstream)))).toBe("two");
    expect(upstream.requests.map(({ body }) => body.input.slice(1).map(gistOf))).toEqual([
      [],
      [
        "function_call theirs {}",
        "function_call_output theirs rows",
        "function_call mine {}",
        "function_call_output mine sunny",
      ],
    ]);
  });
});

describe("an approval is asked of the client, and its answer reaches the agent,", () => {
  test.each([generateText, streamText])("with the AI SDK's $name", async (generate) => {
    const { upstream, proxy } = await stage({ steps: 2, approvalStep: 2 });
    const model = aiSdkModel(baseOf(proxy));
    const messages = [{ role: "user", content: "Q3?" }];
    const first = await generate({ model, messages });
    const { approvalId } = (await first.content).find(({ type }) => type === "tool-approval-request");
    const answer = { type: "tool-approval-response", approvalId, approved: true, providerExecuted: true };
    messages.push(...(await first.response).messages, { role: "tool", content: [answer] });
    const second = await generate({ model, messages });
    expect([await second.text, upstream.stepsRun()]).toEqual([upstream.whole().at(-1), [1, 2]]);

    messages.push(...(await second.response).messages, { role: "user", content: "Q4?" });
    await (await generate({ model, messages })).text;
    expect(saidIn(upstream.requests.findLast(({ prompt }) => prompt === "Q4?").history).slice(0, 5)).toEqual(
      upstream.whole(),
    );
  });

  test("with the Agents SDK", async () => {
    const { upstream, proxy } = await stage({ steps: 2, approvalStep: 2 });
    const tools = [
      hostedMcpTool({ serverLabel: "mail", serverUrl: "https://mail.test", requireApproval: "always" }),
    ];
    const [runner, agent] = [agentsRunner(baseOf(proxy)), new Agent({ name: "a", model: "agent", tools })];
    const first = await runner.run(agent, "Q3?");
    first.state.approve(first.interruptions[0]);
    expect([(await runner.run(agent, first.state)).finalOutput, upstream.stepsRun()]).toEqual([
      upstream.whole().at(-1),
      [1, 2],
    ]);
  });
});

test.each([
  ["curl/8.5.0", {}, "upstream calls"],
  ["OpenAI/JS 6.49.0", {}, "upstream calls"],
  ["OpenAI/Python 2.29.0", {}, "upstream calls"],
  ["mlflow/3.10 databricks-sdk-py/0.80 my-agents/1", {}, "upstream calls"],
  ["Agents/Python 0.14.0", {}, "openai hosted"],
  ["ai-sdk/provider-utils/4.0.69 runtime/node.js/v20", {}, "openai calls"],
  ["OpenAI/Python 2.29.0", { THROUGHLINE_TOOLS: "hosted" }, "openai hosted"],
  ["Agents/Python 0.14.0", { THROUGHLINE_DIALECT: "upstream" }, "upstream hosted"],
  ["Agents/Python 0.14.0", { THROUGHLINE_TOOLS: "calls" }, "openai calls"],
  ["curl/8.5.0", { THROUGHLINE_DIALECT: "openai", THROUGHLINE_TOOLS: "Hidden " }, "openai hidden"],
])("%s with %o is shown %s, unless its headers say otherwise", async (agent, env, shown) => {
  const proxy = await gateway(await scripted([done(call("c")), done(message("one")), DONE]), env);
  const seen = async (headers) => {
    const { events, items } = await proxy.post(ask(), { "user-agent": agent, ...headers });
    const tools =
      { function_call: "calls", mcp_call: "hosted" }[items.find(({ name }) => name)?.type] ?? "hidden";
    return `${events[0].type === "response.created" ? "openai" : "upstream"} ${tools}`;
  };
  expect(await seen()).toBe(shown);
  expect(await seen({ "x-throughline-dialect": "OpenAI", "x-throughline-tools": " calls" })).toBe(
    "openai calls",
  );
});
