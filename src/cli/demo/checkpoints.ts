import { asArray, asObject } from "../../core/json/value.ts";
import { startSimulator } from "../../simulator/supervisor/simulator.ts";
import { startDemoGateway } from "./gateway.ts";
import { askSupervisor, heading, remark, retrieve, Screen } from "./screen.ts";

export async function checkpointDemo(): Promise<void> {
  const simulator = await startSimulator({ steps: 5, stepsPerLeg: 2, deltaMs: 45, toolMs: 300 });
  const gateway = await startDemoGateway(simulator);
  console.log("A simulated Supervisor Agent has a task of 5 steps, and time for 2 in one request.");

  heading("1. Directly");
  await new Screen().show(await askSupervisor(simulator.url, "How did Q3 go?"));
  const direct = simulator.calls.length;
  remark("red", `Cut off at the time limit, after ${direct} of 5 steps.`);

  heading("2. The same request through Throughline");
  const response = await askSupervisor(gateway.url, "How did Q3 go?");
  await new Screen().show(response);
  const { status, throughline } = await retrieve(gateway.url, response);
  const legs = asArray(asObject(throughline)?.legs).length;
  const steps = simulator.calls.length - direct;
  remark("green", `One ${status} response from ${legs} requests to the agent, with ${steps} of 5 steps.`);

  await gateway.stop();
}
