import { asObject } from "../../core/json/value.ts";
import type { Task } from "../../simulator/supervisor/script.ts";
import { startSimulator } from "../../simulator/supervisor/simulator.ts";
import { startDemoGateway } from "./gateway.ts";
import { askSupervisor, heading, remark, retrieve, Screen } from "./screen.ts";

function trip(prompt: string): Task {
  const city = prompt.includes("Paris") ? "Paris" : "Rome";
  const steps = ["flights to", "hotels in", "things to see in", "places to eat in"];
  return {
    steps: steps.map((what) => ({
      kind: "tool",
      say: `I am looking for ${what} ${city}.`,
      result: "Found some.",
    })),
    answer: `Your three days in ${city} are planned.`,
  };
}

export async function steeringDemo(): Promise<void> {
  let historyLength = 0;
  const simulator = await startSimulator({
    task: trip,
    deltaMs: 60,
    toolMs: 400,
    onInvocation({ prompt, history }) {
      if (prompt.includes("Paris")) historyLength ||= history.length;
    },
  });
  const gateway = await startDemoGateway(simulator, { THROUGHLINE_STEERING: "steer" });
  const turn = (content: string) => askSupervisor(gateway.url, content, "trip");

  heading("User: Plan a trip to Rome.");
  const rome = await turn("Plan a trip to Rome.");
  let paris: Promise<Response> | undefined;
  await new Screen().show(rome, ({ step, item }) => {
    if (step !== 2 || asObject(item)?.type !== "function_call") return;
    heading("User, while that call runs: Actually, Paris.");
    paris = turn("Actually, Paris.");
  });
  const { status, incomplete_details } = await retrieve(gateway.url, rome);
  remark(
    "yellow",
    `The call finished, and the first turn ended ${status}: ${asObject(incomplete_details)?.reason}.`,
  );

  await new Screen().show((await paris) as Response);
  remark("green", `The second turn began with all ${historyLength} items of the conversation so far.`);
  await gateway.stop();
}
