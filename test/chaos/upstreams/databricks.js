/** The simulated Supervisor, with its faults and its record. */
import { setTimeout as sleep } from "node:timers/promises";
import { failPromptly } from "../../../dist/simulator/supervisor/body.js";
import { startSimulator } from "../../../dist/simulator/supervisor/simulator.js";
import { APPROVED, LEFT, SLOW, SLOW_FOR, taskOf } from "../task.js";
import { Breaks } from "./breaks.js";

export async function startDatabricks(world, random) {
  const breaks = new Breaks();
  const open = new Map();
  const { url } = await startSimulator({
    task: taskOf,
    stepsPerLeg: 2,
    deltaMs: 8,
    toolMs: 40,
    onInvocation({ prompt, history, response, headers }) {
      // The refusal of an unchanged client's own request would be passed on, for it to retry.
      const isFirst = history.length === 1 || history.at(-1).type === "mcp_approval_response";
      const outage = !isFirst && world.outages.at(-1);
      if (outage) failPromptly(response, outage);
      const leg = {
        at: Date.now(),
        prompt,
        history,
        from: headers["x-replica"],
        madeAt: Number(headers["x-made-at"]) || undefined,
        refused: Boolean(outage),
      };
      world.note("legs", leg);
      if (!outage)
        open.set(
          response.on("close", () => open.delete(response)),
          leg,
        );
    },
    onCall({ prompt, step }) {
      if (step === 1 && prompt.endsWith(APPROVED)) world.note("approvedCalls", { prompt });
    },
    async beforeEvent(event, { prompt, response }) {
      const leg = open.get(response);
      if (leg?.history.length === 1 && event.item?.type === "function_call" && !leg.held) {
        leg.held = true;
        if (prompt.endsWith(SLOW)) await sleep(SLOW_FOR);
        if (prompt.endsWith(LEFT)) await sleep(world.promptly + 500);
        if (response.destroyed) return;
      }
      if (!leg || !event.item || !breaks.take(prompt)) return;
      leg.cut = true;
      const frame = `data: ${JSON.stringify(event)}`;
      const part = frame.slice(0, 1 + random.below(frame.length - 1));
      await new Promise((resolve) =>
        response.once("close", resolve)[random.pick(["end", "write"])](part, resolve),
      );
      response.destroy();
    },
  });

  function reset(count) {
    for (const [response, leg] of [...open].slice(0, count)) {
      if (!breaks.allows(leg.prompt)) continue;
      leg.cut = true;
      response.destroy();
    }
  }
  return { url, reset, tear: (count) => breaks.add("tear", count) };
}
