/** One small world, from its seed alone: a store, an upstream, a few replicas, their clients and their faults. */
import { loadConfig } from "../../dist/config/config.js";
import { memoryStore } from "../../dist/store/memory/store.js";
import * as everyKind from "./casts/every-kind.js";
import * as holding from "./casts/holding.js";
import * as samples from "./casts/samples.js";
import * as supervisor from "./casts/supervisor.js";
import { dealFaults } from "./faults.js";
import { network, resetNetwork } from "./network.js";
import { launch } from "./replicas.js";
import { Actor, below, oneIn, pick, scheduler, sleep, within } from "./scheduler.js";
import { useRealSeals } from "./sealing.js";

const CLIENTS = 12;
const CONVERSATIONS = 36;
const MOST_FAULTS = 12;
/** The runs of the other casts are long, and cost several times as much. */
const DECK = ["every-kind", "samples", "holding", "holding", ...Array(12).fill("supervisor")];

export const CASTS = { supervisor, "every-kind": everyKind, samples, holding };

function configFor(env) {
  return loadConfig({
    ...env,
    // Never dialled, since the gateway is given its store. It marks the in-process one as a fallback.
    REDIS_URL: "redis://store.invalid",
    THROUGHLINE_SECRET: "a secret for simulated worlds only",
    THROUGHLINE_LEASE: "1s",
    THROUGHLINE_DRAIN: pick(["0s", "100ms", "2s"]),
    THROUGHLINE_STEER_GRACE: pick(["20ms", "30s"]),
  });
}

async function live(world, options) {
  const drawn = pick(DECK);
  const cast = CASTS[options.cast ?? drawn];
  resetNetwork(pick([1, 3, 10]));
  Object.assign(world, { cast, cuts: network.cuts });
  world.seals = oneIn(16);
  useRealSeals(world.seals);
  world.storeLatency = pick([1, 3, 10]);
  world.store = await within(world.storeActor, () => memoryStore(Infinity));
  options.plant?.alter?.(world.store.runs);
  world.config = configFor(await within(world.upstreamActor, () => cast.startUpstreams(world)));
  await Promise.all(Array.from({ length: pick([2, 3, 3]) }, (_, slot) => launch(world, slot)));
  await cast.prepare?.(world);

  let begun = 0;
  const client = async () => {
    while (begun < (cast.CONVERSATIONS ?? CONVERSATIONS)) {
      const number = begun++;
      await sleep(below(200));
      world.conversations.push(await cast.playConversation(world, number));
    }
  };
  dealFaults(world, 1 + below(MOST_FAULTS), options.fault);
  await Promise.all(Array.from({ length: CLIENTS }, client));
  await cast.settle?.(world);
}

/** Resolves with the record of all that happened. */
export async function playWorld(seed, options) {
  const world = {
    ...{ conversations: [], legs: [], logs: [], leaks: [], faults: [], given: [], exits: [], troubles: [] },
    // A stall falls between events, so no request is half sent, and the checker has none to excuse.
    wakings: [],
    ...{ replicas: [], launched: 0, outages: [] },
    storeActor: new Actor("store"),
    upstreamActor: new Actor("upstream"),
  };
  const crashed = (err) =>
    world.logs.push({ level: "error", msg: "uncaught", err, from: scheduler.actor.name, at: Date.now() });
  process.on("uncaughtException", crashed);
  await scheduler
    .play(seed, () => live(world, options))
    .finally(() => process.off("uncaughtException", crashed));
  return world;
}
