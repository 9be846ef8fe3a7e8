import { duration, element } from "./draw.js";

const TICKS = 4;

const WORDS = {
  checkpoint: () => "Checkpoint answered",
  retry: (detail) => `Leg sent again (${detail})`,
  interruption: (detail) => `Leg interrupted (${detail})`,
  takeover: () => "Taken over from a dead replica",
  handover: () => "Handed over by a replica that shut down",
  steer: () => "Steered by a newer turn",
  ending: (detail) => `Ended: ${detail}`,
};

/** One lane for each replica that drove a leg, then one for all that happened, then the axis. */
export function timelineOf(run) {
  const end = run.endedAt ?? run.now;
  const length = Math.max(1, end - run.createdAt);
  const share = (ms) => `${((100 * ms) / length).toFixed(2)}%`;
  const placed = (node, from, to) => {
    node.style.left = share(from - run.createdAt);
    if (to !== undefined) node.style.width = share(to - from);
    return node;
  };
  const lane = (className, label, nodes) =>
    element(
      "div",
      { className: `lane ${className}` },
      element("code", {}, label),
      element("div", { className: "track" }, ...nodes),
    );

  const bar = ({ number, startedAt, endedAt = end, end: how = "open", requestId = "unknown" }) => {
    const title = `Leg ${number}: ${duration(endedAt - startedAt)}, upstream request ${requestId}`;
    return placed(element("span", { className: `leg ${how}`, title }, `Leg ${number}`), startedAt, endedAt);
  };
  const pin = ({ at, kind, detail }) =>
    placed(element("span", { className: `mark ${kind}`, title: WORDS[kind](detail) }), at);
  const tick = (_, index) =>
    placed(element("span", {}, duration((length * index) / TICKS)), run.createdAt + (length * index) / TICKS);

  const replicas = [...new Set(run.legs.map((leg) => leg.replica))];
  return [
    ...replicas.map((replica) =>
      lane("legs", replica, run.legs.filter((leg) => leg.replica === replica).map(bar)),
    ),
    lane("marks", "", run.marks.map(pin)),
    lane("axis", "", Array.from({ length: TICKS + 1 }, tick)),
  ];
}

export function storyOf(run) {
  return run.marks.map(({ at, kind, detail }) =>
    element(
      "li",
      {},
      element("time", {}, duration(at - run.createdAt)),
      element("span", { className: `mark ${kind}` }),
      element("span", {}, WORDS[kind](detail)),
    ),
  );
}
