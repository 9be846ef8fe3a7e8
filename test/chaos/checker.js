/**
 * Judges what clients got, and what the upstreams were sent, against the five promises in
 * docs/behaviour.md. It imports nothing of the gateway's.
 */
import { Evidence } from "./checks/evidence.js";
import { finishedWorkKept, oneWriterOneOrder, transparentAndNeverShort } from "./checks/supervisor.js";
import { judgeUnchanged } from "./checks/unchanged.js";

export { timelineOf } from "./timeline.js";

function judgeTurn(turns, position, { legs, wakings }, excused) {
  const turn = turns[position];
  const faults = [
    ...transparentAndNeverShort(turn, turns.slice(position + 1)),
    ...finishedWorkKept(turn, legs, wakings, excused),
    ...oneWriterOneOrder(turn, turns.slice(0, position), legs),
    ...(turn.once || turn.strangerGot === 404 ? [] : [`5: a stranger got ${turn.strangerGot}`]),
  ];
  return { faults, ending: turn.response?.error?.code ?? turn.response?.status };
}

/** Returns each broken promise, with the turn that it was broken to, and how each turn ended. */
export function check(conversations, world) {
  const evidence = new Evidence(world);
  const broken = [...new Set(world.leaks)].map((leak) => ({ what: `5: ${leak}` }));
  const [excused, endings] = [[], []];

  for (const { turns, stuck } of conversations) {
    if (stuck) broken.push(...turns.map((turn) => ({ turn, what: `2: it never ended (${stuck})` })));
    for (const [position, turn] of stuck ? [] : turns.entries()) {
      const { faults, ending } = turn.plan
        ? judgeUnchanged(turn, evidence.about(turn), excused)
        : judgeTurn(turns, position, evidence.about(turn), excused);
      endings.push({ turn, ending });
      if (faults.length > 0) broken.push({ turn, what: [...new Set(faults)].slice(0, 3).join("; ") });
    }
  }
  return { broken, excused, endings };
}
