/** The fault campaign's own upstreams of every kind, and its unchanged clients, most of them behind an edge. */
import { loadConfig } from "../../../dist/config/config.js";
import { startEdge } from "../../../dist/edge/edge.js";
import { Evidence } from "../../chaos/checks/evidence.js";
import { owesCancel } from "../../chaos/checks/kinds/openai.js";
import { FAULTS as CAMPAIGN_FAULTS } from "../../chaos/faults.js";
import { GIVE_UP_AFTER } from "../../chaos/send.js";
import { playUnchanged } from "../../chaos/unchanged.js";
import { startAnthropic } from "../../chaos/upstreams/anthropic.js";
import { startDatabricks } from "../../chaos/upstreams/databricks.js";
import { startOpenai } from "../../chaos/upstreams/openai.js";
import { network } from "../network.js";
import { loggerOf } from "../replicas.js";
import { Actor, below, pick, scheduler, sleep, within } from "../scheduler.js";

const UPSTREAMS = { databricks: startDatabricks, anthropic: startAnthropic, openai: startOpenai };
const BALANCER = "http://pool.invalid";
/** So that a run which meets a fault is past its commit and has heartbeats. */
const TIMES = { THROUGHLINE_COMMIT_AFTER: "1s", THROUGHLINE_HEARTBEAT: "500ms" };

export async function startUpstreams(world) {
  Object.assign(world, { upstreams: {}, approvedCalls: [], messageLegs: [], requests: [] });
  world.note = (list, entry) => world[list].push(entry);
  const env = { ...TIMES };
  for (const [kind, start] of Object.entries(UPSTREAMS)) {
    world.upstreams[kind] = await start(world, scheduler.random);
    env[`THROUGHLINE_UPSTREAM_${kind.toUpperCase()}_URL`] = world.upstreams[kind].url;
    env[`THROUGHLINE_UPSTREAM_${kind.toUpperCase()}_KIND`] = kind;
  }
  return env;
}

export async function prepare(world) {
  world.someReplica = () => pick(world.replicas.filter(({ actor }) => !actor.dead))?.gateway;
  network.balancers.set(BALANCER, () => pick(world.replicas).gateway.url);
  const config = loadConfig({ ...TIMES, UPSTREAM_KIND: "throughline", UPSTREAM_URL: BALANCER });
  world.edges = [await within(new Actor("edge"), () => startEdge(config, loggerOf(world, "edge")))];
}

export const playConversation = (world, number) =>
  playUnchanged(world, scheduler.random, number, { mayLeave: true });

/** A run outlives a client that left or was cut off, and is judged by how it ends. */
export async function settle(world) {
  const turns = world.conversations.flatMap(({ turns }) => turns).filter(({ kind }) => kind === "openai");
  for (const deadline = Date.now() + GIVE_UP_AFTER; Date.now() < deadline; await sleep(2000)) {
    world.responses = world.upstreams.openai.responses();
    const evidence = new Evidence(world);
    if (!turns.some((turn) => owesCancel(turn, evidence.about(turn)))) return;
  }
}

const asInCampaign =
  (...names) =>
  (world) =>
    CAMPAIGN_FAULTS[pick(names)](world, 0, below(300));

export const FAULTS = {
  "upstream-resets": asInCampaign("upstream resets"),
  "torn-frames": asInCampaign("torn frames"),
  overloads: asInCampaign("overloads and refused streams"),
  "upstream-outage": asInCampaign("an outage of 429s", "an outage of 502s", "an outage of resets"),
};
