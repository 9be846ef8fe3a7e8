import { asArray, asObject } from "../../core/json/value.ts";
import { startSimulator } from "../../simulator/supervisor/simulator.ts";
import { startDemoGateway } from "./gateway.ts";
import { heading, INVOCATIONS, post, remark, retrieve, runIdOf, Screen } from "./screen.ts";

export async function checkpointDemo(): Promise<void> {
  const simulator = await startSimulator({ steps: 5, stepsPerLeg: 2, deltaMs: 45, toolMs: 300 });
  const gateway = await startDemoGateway(simulator);
  const request = { input: [{ role: "user", content: "How did Q3 go?" }], stream: true };
  console.log("A simulated Supervisor Agent has a task of 5 steps, and time for 2 in one request.");

  heading("1. Directly");
  await new Screen().show(await post(simulator.url + INVOCATIONS, request));
  const direct = simulator.calls.length;
  remark("red", `Cut off at the time limit, after ${direct} of 5 steps.`);

  heading("2. The same request through Throughline");
  const response = await post(gateway.url + INVOCATIONS, request);
  await new Screen().show(response);
  const { status, throughline } = await retrieve(gateway.url, runIdOf(response));
  const legs = asArray(asObject(throughline)?.legs).length;
  remark(
    "green",
    `One ${status} response from ${legs} legs, with ${simulator.calls.length - direct} of 5 steps.`,
  );

  await gateway.stop();
}
