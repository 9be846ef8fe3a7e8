/** All that happened to one turn, for whoever must find out why. */
import { Evidence, parse } from "./checks/evidence.js";
import { textOf } from "./checks/supervisor.js";

const describe = ({ kind, streams, edge, plan, hold = "auto" }) =>
  `${kind}, ${streams ? "streaming" : "not streaming"}, ${edge ? "behind an edge" : "direct"}, plan "${plan}", hold "${hold}"`;

export function timelineOf(turn, world) {
  const { runs, messageLegs, holdingLegs, requests } = new Evidence(world).about(turn);
  const own = [
    ...(turn.sentAt ? [[turn.sentAt, `SENT: ${describe(turn)}`]] : []),
    ...turn.connections
      .filter(({ endedAt }) => endedAt)
      .map(({ id = "", endedAt, status, whole, leftAt, text }) => [
        endedAt,
        `${id} ${status} ${whole ? "ended" : leftAt ? "was closed" : "broke"} ${text.trim().slice(0, 300)}`,
      ]),
    ...runs.map(({ at, from, request = "it", run, durable }) => [
      at,
      `${from} gave ${request} ${run}${durable ? "" : ", not durable"}`,
    ]),
    ...[...messageLegs, ...holdingLegs, ...requests].map(({ at, from, what, fault }) => [
      at,
      `${from} sent ${what} ${fault ? JSON.stringify(fault) : ""}`,
    ]),
    ...turn.connections.flatMap(({ events, id }, n) =>
      parse(events)
        .filter((event) => turn.once || event.item || event.response || event.message || event.error)
        .map(({ at, type, sequence_number, index, item, error, choices, delta = choices?.[0] }) => [
          at,
          `connection ${id ?? n} got ${sequence_number ?? index ?? ""} ${type ?? "a chunk"} ${error?.message ?? (item && (textOf(item) || item.type)) ?? JSON.stringify(delta) ?? ""}`,
        ]),
    ),
    ...world.legs
      .filter(({ prompt }) => prompt === turn.prompt)
      .map(({ at, from, history }) => [at, `${from} sent a leg of ${history.length} items`]),
    ...world.logs
      .filter(({ run }) => turn.ids.has(run) || runs.some((given) => given.run === run))
      .map(({ at, from, msg, detail }) => [at, `${from}: ${msg} ${detail ?? ""}`]),
  ].sort(([a], [b]) => a - b);
  const [start, end] = [own[0]?.[0], own.at(-1)?.[0]];
  const faults = world.faults
    .filter(({ at }) => at > start - 5000 && at <= end)
    .map(({ at, what }) => [at, `FAULT ${what}`]);
  return [...own, ...faults]
    .sort(([a], [b]) => a - b)
    .map(([at, what]) => `${String(at - start).padStart(7)} ms  ${what}`)
    .join("\n");
}
