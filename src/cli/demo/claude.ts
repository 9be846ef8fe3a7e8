import { asObject, asString } from "../../core/json/value.ts";
import { ANSWER, startMessagesSimulator } from "../../simulator/messages/simulator.ts";
import { eventsIn } from "../events.ts";
import { startDemoGateway } from "./gateway.ts";
import { heading, post, remark, Screen } from "./screen.ts";

export async function claudeDemo(): Promise<void> {
  const simulator = await startMessagesSimulator({ deltaMs: 150, toolMs: 400 });
  const gateway = await startDemoGateway(simulator, { UPSTREAM_KIND: "anthropic" });
  console.log("A simulated Claude has a task with server tools, and pauses twice on the way.");

  heading("1. Directly");
  remark("red", `Cut off at the first pause: ${await ask(simulator.url)}.`);
  const direct = simulator.requests.length;

  heading("2. The same client through Throughline");
  const outcome = await ask(gateway.url);
  remark("green", `One message from ${simulator.requests.length - direct} legs: ${outcome}.`);

  await gateway.stop();
}

/** A client that knows nothing of pauses: it sends one request, and shows what comes back. */
async function ask(url: string): Promise<string> {
  const request = {
    model: "claude",
    max_tokens: 1024,
    messages: [{ role: "user", content: "How large is the lake at Zürich?" }],
    stream: true,
  };
  const headers = { "x-api-key": "demo", "anthropic-version": "2023-06-01" };
  const response = await post(`${url}/v1/messages`, request, headers);
  const screen = new Screen();
  let text = "";
  let stop: string | undefined;
  for await (const event of eventsIn(response.body)) {
    const [block, delta] = [asObject(event.content_block), asObject(event.delta)];
    const words = asString(delta?.text) ?? "";
    if (words) screen.say(words);
    if (event.type === "content_block_stop") screen.endLine();
    if (block?.type === "server_tool_use") remark("dim", `  calls ${block.name}`);
    text += words;
    stop = asString(delta?.stop_reason) ?? stop;
  }
  return `${stop}, with ${text.length} of ${ANSWER.length} characters`;
}
