/**
 * Judges what clients got, and what the upstreams were sent, against the promises in
 * docs/promises.md. It imports nothing of the gateway's.
 */
import { withinBudget } from "./checks/budget.js";
import { Evidence } from "./checks/evidence.js";
import { judgeKeyed } from "./checks/keyed.js";
import { judgeSample } from "./checks/samples.js";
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

function judge(turns, position, evidence, excused) {
  const turn = turns[position];
  if (turn.keyed) return judgeKeyed(turn, evidence);
  if (turn.plan === "samples") return judgeSample(turns, position, evidence);
  return turn.plan ? judgeUnchanged(turn, evidence, excused) : judgeTurn(turns, position, evidence, excused);
}

/** What a sample got only makes sense beside what the others did. */
const withRivals = (turn, turns) =>
  turn.plan === "samples" ? { ...turn, connections: turns.flatMap(({ connections }) => connections) } : turn;

/** Returns each broken promise, with the turn that it was broken to, and how each turn ended. */
export function check(conversations, world) {
  const evidence = new Evidence(world);
  const broken = [...new Set(world.leaks)].map((leak) => ({ what: `5: ${leak}` }));
  for (const what of withinBudget(world)) broken.push({ what });
  const [excused, endings] = [[], []];

  for (const { turns, stuck } of conversations) {
    if (stuck) broken.push(...turns.map((turn) => ({ turn, what: `2: it never ended (${stuck})` })));
    for (const [position, turn] of stuck ? [] : turns.entries()) {
      const { faults, ending } = judge(turns, position, evidence.about(turn), excused);
      endings.push({ turn, ending });
      if (faults.length > 0)
        broken.push({ turn: withRivals(turn, turns), what: [...new Set(faults)].slice(0, 3).join("; ") });
    }
  }
  return { broken, excused, endings };
}
