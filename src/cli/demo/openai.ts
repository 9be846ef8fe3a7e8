import { asObject, asString } from "../../core/json/value.ts";
import { TEXT_DELTA } from "../../protocols/responses-format/events.ts";
import { ANSWER, startBackgroundSimulator } from "../../simulator/responses/simulator.ts";
import { startDemoGateway } from "./gateway.ts";
import { heading, post, remark, Screen } from "./screen.ts";

/** Enough to reach the middle of the answer's text. */
const EVENTS_PER_CONNECTION = 19;

export async function openaiDemo(): Promise<void> {
  const simulator = await startBackgroundSimulator({
    deltaMs: 300,
    fault: () => ({ cutAfter: EVENTS_PER_CONNECTION, how: "reset" }),
  });
  const gateway = await startDemoGateway(simulator, { UPSTREAM_KIND: "openai" });
  console.log(`A simulated OpenAI resets every connection after ${EVENTS_PER_CONNECTION} events.`);

  heading("1. Directly");
  remark("red", `The work is lost with the connection: ${await ask(simulator.url)}.`);
  const direct = simulator.responses.length;

  heading("2. The same client and the same fault through Throughline");
  const outcome = await ask(gateway.url);
  const creates = simulator.responses.length - direct;
  const again = simulator.requests.filter(({ path }) => path.includes("starting_after")).length;
  remark("green", `${creates} create and ${again} re-attach by cursor: ${outcome}.`);

  await gateway.stop();
}

/** A client that knows nothing of background mode: it sends one request, and shows what comes back. */
async function ask(url: string): Promise<string> {
  const request = { model: "gpt", input: "How large is the lake at Zürich?", stream: true };
  const response = await post(`${url}/v1/responses`, request, { authorization: "Bearer demo" });
  let text = "";
  let status: string | undefined;
  try {
    await new Screen().show(response, (event) => {
      if (event.type === TEXT_DELTA) text += asString(event.delta);
      status = asString(asObject(event.response)?.status) ?? status;
    });
  } catch {
    status = "broken off";
  }
  return `${status}, with ${text.length} of ${ANSWER.length} characters`;
}
