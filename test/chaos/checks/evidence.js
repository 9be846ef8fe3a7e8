/** Finds what a world recorded about one turn. A world may lack the lists for what it does not have. */

/** A request that was being written as its process was stopped still leaves when it wakes. It may take longer to arrive. */
const JUST_WOKEN = 300;

export const parse = (events) => events.map(({ at, data }) => ({ ...JSON.parse(data), at }));

export const leftOnWaking = (leg, wakings) =>
  wakings.some(
    ({ name, at }) => name === leg.from && leg.at >= at && (leg.madeAt ?? leg.at) < at + JUST_WOKEN,
  );

/** Whether what lasted from `at` until it was `over` falls between the two times, at least in part. */
export const between =
  (start, end) =>
  ({ at, over = at }) =>
    over >= start && at <= end;

export function indexBy(key, entries = []) {
  const index = new Map();
  for (const entry of entries) {
    if (!index.has(entry[key])) index.set(entry[key], []);
    index.get(entry[key]).push(entry);
  }
  return (value) => index.get(value) ?? [];
}

export class Evidence {
  constructor(world) {
    this.world = world;
    this.legs = indexBy("prompt", world.legs);
    this.approvedCalls = indexBy("prompt", world.approvedCalls);
    this.messageLegs = indexBy("turn", world.messageLegs);
    this.messageLegsFrom = indexBy("from", world.messageLegs);
    this.holdingLegs = indexBy("turn", world.holdingLegs);
    this.holdingLegsFrom = indexBy("from", world.holdingLegs);
    this.requests = indexBy("turn", world.requests);
    this.responses = indexBy("turn", world.responses);
    this.given = indexBy("turn", world.given);
    this.logs = indexBy("run", world.logs);
  }

  about({ prompt, name, sentAt, connections }) {
    const { wakings, exits = [], cuts = [], troubles = [], promptly } = this.world;
    const runs = this.given(name).filter(({ run }) => run);
    const [legs, messageLegs, requests] = [this.legs(prompt), this.messageLegs(name), this.requests(name)];
    const holdingLegs = this.holdingLegs(name);
    const sent = [...legs, ...messageLegs, ...holdingLegs, ...requests];
    const drivers = [...runs.slice(0, 1), ...sent].map(({ from }) => from);
    const ended = exits.filter(({ at, over }) => at <= connections.at(-1)?.endedAt && over >= sentAt);
    const logs = [...new Set(runs.map(({ run }) => run))].flatMap(this.logs);
    return {
      legs,
      approvedCalls: this.approvedCalls(prompt),
      messageLegs,
      holdingLegs,
      requests,
      untried: sent.length === 0,
      responses: this.responses(name),
      runs,
      withdrawn: logs
        .filter(({ detail, leg }) => detail === "store_unavailable" && !leg)
        .map(({ run }) => run),
      // A replica that was only stopped or cut off shows in its successor's log.
      lostDriver:
        ended.some(({ name }) => drivers.includes(name)) || logs.some(({ msg }) => msg === "takeover"),
      turnedAway: this.given(name).some(({ turnedAway }) => turnedAway),
      reattached: logs.some(({ msg }) => msg === "re-attach"),
      wakings,
      exits,
      cuts,
      troubles,
      promptly,
      endings: logs.filter(({ msg }) => msg === "run ended"),
      moved: logs.some(({ msg }) => msg === "takeover" || msg === "handover"),
      messageLegsFrom: this.messageLegsFrom,
      holdingLegsFrom: this.holdingLegsFrom,
    };
  }
}
