/** Replicas on Redis in front of the simulator, a record of all that passes between them, and the faults. */
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { failPromptly } from "../../dist/simulator/body.js";
import { startSimulator } from "../../dist/simulator/simulator.js";
import { startGateway, startOwnRedis } from "../support/children.js";
import { MARKER, taskOf } from "./task.js";

export const LEASE = 1000;

/** One replica's way to Redis. */
async function startLink(redis, leaks) {
  const link = { sockets: new Set(), down: 0, repliesToLose: 0 };
  const server = createServer({ noDelay: true }, (client) => {
    if (link.down > 0) return client.destroy();
    const target = connect({ port: redis.port, host: "127.0.0.1", noDelay: true });
    let doomed = false;
    link.sockets.add(client);
    client.on("data", (chunk) => {
      if (chunk.includes(MARKER)) leaks.push("Redis was sent readable content");
      if (!doomed && link.repliesToLose > 0 && chunk.includes(":run:")) doomed = link.repliesToLose-- > 0;
      target.write(chunk);
    });
    target.on("data", (chunk) => (doomed ? client.destroy() : client.write(chunk)));
    client.on("error", () => {}).on("close", () => link.sockets.delete(client) && target.end());
    target.on("error", () => {}).on("close", () => client.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(link, { url: `redis://127.0.0.1:${server.address().port}` });
}

/** Without `record`, nothing is kept, so that a world can run for long. */
export async function startWorld({ size, env, record }) {
  const world = {
    legs: [],
    logs: [],
    leaks: [],
    faults: [],
    wakings: [],
    outages: [],
    tears: 0,
    replicas: [],
    open: new Set(),
  };
  const upstream = await startSimulator({
    task: taskOf,
    stepsPerLeg: 2,
    deltaMs: 8,
    toolMs: 40,
    onInvocation({ prompt, history, response, headers }) {
      const outage = history.length > 1 && world.outages.at(-1);
      if (outage) failPromptly(response, outage);
      if (record) {
        world.legs.push({
          at: Date.now(),
          prompt,
          history,
          from: headers["x-replica"],
          refused: Boolean(outage),
        });
      }
      world.open.add(response.on("close", () => world.open.delete(response)));
    },
    async beforeEvent(event, { response }) {
      if (world.tears === 0 || !event.item) return;
      const frame = `data: ${JSON.stringify(event)}`;
      const part = frame.slice(0, 1 + ((world.tears * 37) % (frame.length - 1)));
      const properly = world.tears-- % 2 === 0;
      await new Promise((resolve) =>
        response.once("close", resolve)[properly ? "end" : "write"](part, resolve),
      );
      response.destroy();
    },
  });
  world.redis = await startOwnRedis();
  const links = await Promise.all(Array.from({ length: size }, () => startLink(world.redis, world.leaks)));
  let started = 0;

  world.launch = async (slot) => {
    const name = `replica${started++}`;
    const onLog = (line) => {
      if (JSON.stringify(line).includes(MARKER)) world.leaks.push(`A log line holds content: ${line.msg}`);
      if (record || line.level === "error") {
        world.logs.push({ ...line, at: Date.parse(line.time), from: name });
      }
    };
    const flags = ["--import", new URL("name-requests.js", import.meta.url).href];
    const replica = await startGateway(upstream, links[slot], { ...env, REPLICA_NAME: name }, onLog, flags);
    world.replicas[slot] = { ...replica, name, link: links[slot] };
  };
  await Promise.all(links.map((_, slot) => world.launch(slot)));
  return world;
}

async function cutOff(link, time) {
  link.down++;
  for (const socket of link.sockets) socket.destroy();
  await sleep(time);
  link.down--;
}

const replacedAfter = (signal) => async (world, slot) => {
  await world.replicas[slot].kill(signal);
  await world.launch(slot);
};

/** Every request that has a history fails at once, for 1 to 4 s. */
const outageOf = (form) => async (world, _, amount) => {
  world.outages.push(form);
  await sleep(1000 + 3 * amount);
  world.outages.splice(world.outages.indexOf(form), 1);
};

/** Each gets a replica's slot and a number below 1,000, and resolves when it is over. */
export const FAULTS = {
  "kill -9": replacedAfter("SIGKILL"),
  SIGTERM: replacedAfter("SIGTERM"),
  async SIGSTOP(world, slot, amount) {
    const { child, name } = world.replicas[slot];
    child.kill("SIGSTOP");
    await sleep(LEASE * (0.5 + amount / 500));
    world.wakings.push({ at: Date.now(), name });
    child.kill("SIGCONT");
  },
  "upstream resets"(world, _, amount) {
    for (const response of [...world.open].slice(0, 5 + (amount % 20))) response.destroy();
  },
  "torn frames"(world, _, amount) {
    world.tears += 5 + (amount % 20);
  },
  "an outage of 429s": outageOf("429"),
  "an outage of 502s": outageOf("502"),
  "an outage of resets": outageOf("reset"),
  "one replica cut off from Redis": (world, slot, amount) => cutOff(world.replicas[slot].link, 2 * amount),
  "all cut off from Redis": (world, _, amount) =>
    Promise.all(world.replicas.map(({ link }) => cutOff(link, 2 * amount))),
  "lost replies from Redis"(world, slot, amount) {
    world.replicas[slot].link.repliesToLose += 1 + (amount % 4);
  },
};
