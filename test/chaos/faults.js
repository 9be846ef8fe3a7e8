/** What can be done to a world. */
import { setTimeout as sleep } from "node:timers/promises";
import { troubled } from "./troubles.js";

export const LEASE = 1000;

async function cutOff(link, time) {
  link.down++;
  for (const socket of link.sockets) socket.destroy();
  await sleep(time);
  link.down--;
}

/** A replica that is launched meanwhile gets the same link, so the trouble is noted under both names. */
async function cutFromRedis(world, slot, time) {
  const [{ name, link }, at] = [world.replicas[slot], Date.now()];
  await troubled(world, "no store", [name], () => cutOff(link, time));
  world.troubles.push({ at, over: Date.now(), name: world.replicas[slot].name, what: "no store" });
}

async function replace(world, slot, signal, after = 0) {
  const { name, kill } = world.replicas[slot];
  const at = Date.now();
  await kill(signal);
  world.exits.push({ at, over: Date.now(), name });
  await sleep(after);
  await world.launch(slot);
}

const few = (amount) => 3 + (amount % 8);

const onEachUpstream = (act) => (world, _, amount) => {
  for (const upstream of Object.values(world.upstreams)) upstream[act](few(amount));
};

/** Every request but a run's first fails at once, for 1 to 4 s. */
const outageOf = (form) => async (world, _, amount) => {
  world.outages.push(form);
  // That kind makes no second request until its stream breaks.
  world.upstreams.openai.reset(few(amount));
  await sleep(1000 + 3 * amount);
  world.outages.splice(world.outages.indexOf(form), 1);
};

/** This one needs every replica to itself. */
export const POOL_KILLED = "kill -9 of the whole pool";

/** Each gets a replica's slot and a number below 1,000, and resolves when it is over. */
export const FAULTS = {
  "kill -9": (world, slot) => replace(world, slot, "SIGKILL"),
  SIGTERM: (world, slot) => replace(world, slot, "SIGTERM"),
  async SIGSTOP(world, slot, amount) {
    const { child, name } = world.replicas[slot];
    child.kill("SIGSTOP");
    await troubled(world, "frozen", [name], () => sleep(LEASE * (0.5 + amount / 500)));
    world.wakings.push({ at: Date.now(), name });
    child.kill("SIGCONT");
  },
  [POOL_KILLED]: (world, _, amount) =>
    Promise.all(world.replicas.map((_, slot) => replace(world, slot, "SIGKILL", 2 * amount))),

  "upstream resets": onEachUpstream("reset"),
  "torn frames": onEachUpstream("tear"),
  "overloads and refused streams"({ upstreams }, _, amount) {
    const { openai } = upstreams;
    for (const upstream of Object.values(upstreams)) upstream.overload?.(few(amount));
    openai.refuseStreams(few(amount));
    openai.reset(few(amount));
  },
  "an outage of 429s": outageOf("429"),
  "an outage of 502s": outageOf("502"),
  "an outage of resets": outageOf("reset"),
  /** A model that keeps nothing is overloaded as soon as it has begun any answer. */
  async "a storm of overloads"(world, _, amount) {
    world.storms++;
    await sleep(1000 + 3 * amount);
    world.storms--;
  },

  "one replica cut off from Redis": (world, slot, amount) => cutFromRedis(world, slot, 2 * amount),
  "all cut off from Redis": (world, _, amount) =>
    Promise.all(world.replicas.map((_, slot) => cutFromRedis(world, slot, 2 * amount))),
  "lost replies from Redis"(world, slot, amount) {
    world.replicas[slot].link.repliesToLose += 1 + (amount % 4);
  },

  "cuts between edge and pool"(world, _, amount) {
    world.balancer.cuts += 10 * few(amount);
  },
  "the pool out of reach"(world, _, amount) {
    const time = 1000 + 3 * amount;
    world.cuts.push({ at: Date.now(), over: Date.now() + time });
    return cutOff(world.balancer, time);
  },
};
