/** Prints what a campaign did, and what the checker made of it. */
import { timelineOf } from "./checker.js";

const SHOWN = 5;

function tally(names) {
  const counts = new Map();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts]
    .sort(([, a], [, b]) => b - a)
    .map(([name, count]) => `${count} ${name}`)
    .join("; ");
}

const groupOf = ({ once, edge, kind, plan, keyed }) => {
  if (keyed) return "Messages clients with a key";
  if (plan === "samples") return `Identical requests, ${kind}`;
  return once ? `Unchanged, ${edge ? "behind an edge" : "direct"}, ${kind}` : "Clients that resume";
};

const sortOf = ({ turn, what }) => `(${turn ? groupOf(turn) : "All"}) ${what.split(/[";]/)[0]}`;

/** Returns whether all is well. */
export function report({ broken, excused, endings }, world, seed) {
  for (const group of [...new Set(endings.map(({ turn }) => groupOf(turn)))].sort()) {
    console.log(
      `${group}: ${tally(endings.filter(({ turn }) => groupOf(turn) === group).map(({ ending }) => ending))}`,
    );
  }
  const logged = world.logs
    .map(({ msg }) => msg)
    .filter((msg) => /^(takeover|handover|interruption|retry|steer)$/.test(msg));
  console.log(`${world.faults.length} faults: ${tally(world.faults.map(({ kind }) => kind))}`);
  console.log(`The gateways logged: ${tally(logged)}`);
  console.log(
    `Responses cancelled upstream: ${world.responses.filter(({ status }) => status === "cancelled").length}`,
  );
  console.log(`Stale legs that left as a stopped replica woke: ${excused.length}`);

  const examples = new Map(broken.map((one) => [sortOf(one), one]));
  for (const { turn, what } of [...examples.values()].slice(0, SHOWN)) {
    console.log(
      `\nBROKEN, seed ${seed}, ${turn?.name ?? turn?.id}\nPromise ${what}\n${turn ? timelineOf(turn, world) : ""}`,
    );
  }
  const crashes = world.logs.filter(({ level }) => level === "error");
  for (const crash of crashes.slice(0, SHOWN)) console.log(`\nERROR, seed ${seed}: ${JSON.stringify(crash)}`);
  if (broken.length > 0) console.log(`\nBroken: ${tally(broken.map(sortOf))}`);
  console.log(`\n${broken.length} broken promises, ${crashes.length} internal errors`);
  return broken.length + crashes.length === 0;
}
