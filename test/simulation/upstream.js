/** The stand-in Supervisor, with the switches of one world, and a record of the legs that it is sent. */
import { failPromptly } from "../../dist/simulator/body.js";
import { startSimulator } from "../../dist/simulator/simulator.js";
import { below, oneIn, pick } from "./scheduler.js";
import { taskOf } from "./stand-ins/task.js";

export function startUpstream(world) {
  return startSimulator({
    task: taskOf,
    stepsPerLeg: pick([1, 2]),
    deltaMs: pick([0, 20, 60]),
    toolMs: pick([0, 40, 150]),
    lifecycle: oneIn(16) ? "full" : "sparse",
    ids: pick(["repeated", "unique"]),
    stepRestarts: oneIn(4),
    onInvocation({ prompt, history, response }) {
      const outage = history.length > 1 && world.outages.at(-1);
      if (outage) failPromptly(response, outage);
      const { sentAt, client } = response.connection;
      world.legs.push({ at: sentAt, prompt, history, from: client.name, refused: Boolean(outage) });
    },
    beforeEvent(event, { response }) {
      if (world.tears === 0 || !event.item) return;
      world.tears--;
      const frame = `data: ${JSON.stringify(event)}`;
      response.write(frame.slice(0, 1 + below(frame.length - 1)));
      if (oneIn(2)) response.end();
      response.destroy();
    },
  });
}
