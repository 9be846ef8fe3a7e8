/** The fault campaign's own upstreams of every kind, and its unchanged clients, most of them behind an edge. */
import { loadConfig } from "../../../dist/config/config.js";
import { startEdge } from "../../../dist/server/edge/edge.js";
import { FAULTS as CAMPAIGN_FAULTS } from "../../chaos/faults.js";
import { settled } from "../../chaos/settling.js";
import { playUnchanged } from "../../chaos/unchanged.js";
import { startEveryUpstream } from "../../chaos/upstreams/upstreams.js";
import { network } from "../network.js";
import { loggerOf } from "../replicas.js";
import { Actor, below, pick, scheduler, within } from "../scheduler.js";

const BALANCER = "http://pool.invalid";
/** So that a run which meets a fault is past its commit and has heartbeats. */
const TIMES = { THROUGHLINE_COMMIT_AFTER: "1s", THROUGHLINE_HEARTBEAT: "500ms" };
/** For a Stop to reach the upstream. */
const PROMPTLY = 1000;

export async function startUpstreams(world) {
  Object.assign(world, {
    upstreams: {},
    approvedCalls: [],
    messageLegs: [],
    holdingLegs: [],
    requests: [],
    storms: 0,
    promptly: PROMPTLY,
  });
  world.note = (list, entry) => world[list].push(entry);
  return { ...TIMES, ...(await startEveryUpstream(world, scheduler.random)) };
}

export async function prepare(world) {
  world.someReplica = () => pick(world.replicas.filter(({ actor }) => !actor.dead));
  network.balancers.set(BALANCER, () => pick(world.replicas).gateway.url);
  const config = loadConfig({ ...TIMES, UPSTREAM_KIND: "throughline", UPSTREAM_URL: BALANCER });
  world.edges = [await within(new Actor("edge"), () => startEdge(config, loggerOf(world, "edge")))];
}

export const playConversation = (world, number) =>
  playUnchanged(world, scheduler.random, number, { mayLeave: true });

export function settle(world) {
  const gather = () => Object.assign(world, { responses: world.upstreams.openai.responses() });
  return settled(world.conversations, gather);
}

const asInCampaign =
  (...names) =>
  (world) =>
    CAMPAIGN_FAULTS[pick(names)](world, 0, below(300));

export const FAULTS = {
  "upstream-resets": asInCampaign("upstream resets"),
  "torn-frames": asInCampaign("torn frames"),
  overloads: asInCampaign("overloads and refused streams"),
  storm: asInCampaign("a storm of overloads"),
  "upstream-outage": asInCampaign("an outage of 429s", "an outage of 502s", "an outage of resets"),
};
