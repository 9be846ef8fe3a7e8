/** What goes wrong in any world; its cast adds the faults of its upstreams. Each fault gets a replica, and resolves when it is over. */
import { troubled } from "../chaos/troubles.js";
import { network } from "./network.js";
import { kill, launch, terminate } from "./replicas.js";
import { below, oneIn, pick, scheduler, sleep } from "./scheduler.js";

/** More than the gateway lets wait for one client. */
const CONGESTED = 2 ** 21;

/** Around a lease, so that some faults cause a takeover and some just fail to. */
export const aWhile = ({ config }) => sleep(below(2.5 * config.lease));

/** These keep a replica from the store. */
const withoutStore = (world, replicas, field, amount) =>
  troubled(
    world,
    "no store",
    replicas.map(({ actor }) => actor.name),
    () =>
      during(
        world,
        replicas.map(({ link }) => link),
        field,
        amount,
      ),
  );

async function during(world, links, field, amount = 1) {
  for (const link of links) link[field] += amount;
  await aWhile(world);
  for (const link of links) link[field] -= amount;
}

const replacedAfter = (end) => async (world, replica) => {
  end(world, replica);
  await troubled(world, "down", [replica.name], () => aWhile(world));
  await launch(world, world.replicas.indexOf(replica));
};

export const someConnectionsTo = (actor) =>
  [...network.open].filter(({ server, response }) => response && server.actor === actor && oneIn(2));
const atServer = ({ server }, work) => scheduler.at(scheduler.now, server.actor, work);
export const reset = (connection) => atServer(connection, () => connection.response.destroy());

/** These take a replica out of service, so each waits until the last such is over. */
const OF_A_PROCESS = {
  death: replacedAfter(kill),
  drain: replacedAfter(terminate),
  async stall(world, { actor }) {
    scheduler.stall(actor);
    await troubled(world, "frozen", [actor.name], () => aWhile(world));
    scheduler.wake(actor);
  },
};

export const FAULTS = {
  ...OF_A_PROCESS,
  "cut-off": (world, replica) => withoutStore(world, [replica], "cut"),
  "store-outage": (world) => withoutStore(world, world.replicas, "cut"),
  "silent-store": (world, replica) => withoutStore(world, [replica], "silent"),
  "slow-store": (world, replica) => withoutStore(world, [replica], "latency", below(world.config.lease / 4)),
  "lost-replies": (world, replica) => withoutStore(world, oneIn(2) ? [replica] : world.replicas, "lossy"),
  "client-resets"(_, { actor }) {
    network.cuts.push({ at: Date.now() });
    for (const connection of someConnectionsTo(actor)) {
      if (oneIn(2)) reset(connection);
      else connection.tears = true;
    }
  },
  async "slow-clients"(world, replica) {
    const readers = someConnectionsTo(replica.actor);
    const replies = readers.map(({ response }) => response);
    await troubled(world, "slow clients", [replica.name], () =>
      during(world, replies, "writableLength", CONGESTED),
    );
    for (const reader of readers) atServer(reader, () => reader.response.req.socket.emit("drain"));
  },
};

/** Faults overlap, on one replica too. Each world has only some kinds, so that those meet often. */
export async function dealFaults(world, count, only) {
  const faults = { ...FAULTS, ...world.cast.FAULTS };
  const deck = [...Object.keys(faults), ...Object.keys(OF_A_PROCESS)];
  const kinds = Array.from({ length: 2 + below(6) }, () => only ?? pick(deck));
  const longestGap = pick([100, 400, 1000]);
  for (let dealt = 0; dealt < count; dealt++) {
    await sleep(below(longestGap));
    const [kind, replica] = [pick(kinds), pick(world.replicas)];
    const ofProcess = kind in OF_A_PROCESS;
    if (ofProcess && replica.isOut) continue;
    world.faults.push({ at: Date.now(), kind, what: `${kind}, ${replica.actor.name}` });
    replica.isOut ||= ofProcess;
    Promise.resolve(faults[kind](world, replica)).then(() => {
      if (ofProcess) replica.isOut = false;
    });
  }
}
