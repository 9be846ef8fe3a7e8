/** A Supervisor, and clients that use all that the gateway offers for one. Most worlds have this cast. */
import { failPromptly } from "../../../dist/simulator/supervisor/body.js";
import { startSimulator } from "../../../dist/simulator/supervisor/simulator.js";
import { aWhile, reset, someConnectionsTo } from "../faults.js";
import { below, oneIn, pick } from "../scheduler.js";
import { taskOf } from "../stand-ins/task.js";

export { playConversation } from "./conversations.js";

export async function startUpstreams(world) {
  world.tears = 0;
  const { url } = await startSimulator({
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
  return { UPSTREAM_URL: url, THROUGHLINE_IDLE_TIMEOUT: "3s" };
}

export const FAULTS = {
  "upstream-resets": (world) => someConnectionsTo(world.upstreamActor).forEach(reset),
  "upstream-silence"(world) {
    for (const leg of someConnectionsTo(world.upstreamActor)) {
      leg.muted = true;
      setTimeout(() => leg.breakOff("UND_ERR_BODY_TIMEOUT"), world.config.idleTimeout);
    }
  },
  "torn-frames"(world) {
    world.tears += 1 + below(4);
  },
  async "upstream-outage"(world) {
    const form = pick(["429", "502", "503", "reset", "empty"]);
    world.outages.push(form);
    await aWhile(world);
    world.outages.splice(world.outages.indexOf(form), 1);
  },
};
