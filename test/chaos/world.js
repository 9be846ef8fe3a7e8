/** Edges, a balancer, replicas on Redis and an upstream of each kind, with a record of what passes between them. */
import { startGateway, startOwnRedis } from "../support/children.js";
import { startBalancer } from "./balancer.js";
import { openGiven } from "./given.js";
import { startLink } from "./redis-link.js";
import { holdsContent, seeded } from "./task.js";
import { startEveryUpstream } from "./upstreams/upstreams.js";

const WITNESS = ["--import", new URL("witness.js", import.meta.url).href];
/** For a Stop to reach the upstream, on a machine that may be busy. A run that missed it would go on for 30 s. */
const PROMPTLY = 5000;

/** Without `record`, only errors are kept, so that a world can run for long. */
export async function startWorld({ size, env, edges = 0, edgeEnv = {}, record, seed = 0 }) {
  const world = {
    // What the Supervisor, Claude and OpenAI were sent.
    legs: [],
    approvedCalls: [],
    messageLegs: [],
    holdingLegs: [],
    requests: [],
    // What the gateways did.
    logs: [],

    leaks: [],
    // What was done to them.
    faults: [],
    wakings: [],
    exits: [],
    cuts: [],
    troubles: [],
    outages: [],
    storms: 0,

    promptly: PROMPTLY,

    upstreams: {},
    replicas: [],
    note: (list, entry) => record && world[list].push(entry),
    /** Never one that has exited, whose port may be another program's by now. */
    someReplica: (random) =>
      random.pick(world.replicas.filter(({ child }) => child.exitCode === null && !child.signalCode)),
  };
  const random = seeded(seed);

  const given = record && openGiven();
  const settings = { ...env, ...(given && { WITNESS_FILE: given.path }) };
  /** Fetches the parts of the record that are kept elsewhere. */
  world.gather = () =>
    Object.assign(world, { given: given.read(), responses: world.upstreams.openai.responses() });

  Object.assign(settings, await startEveryUpstream(world, random));

  const logOf = (from) => (line) => {
    if (holdsContent(JSON.stringify(line))) world.leaks.push(`A log line holds content: ${line.msg}`);
    if (record || line.level === "error") world.logs.push({ ...line, at: Date.parse(line.time), from });
  };

  world.redis = await startOwnRedis();
  const links = await Promise.all(Array.from({ length: size }, () => startLink(world.redis, world.leaks)));
  let started = 0;
  world.launch = async (slot) => {
    const name = `replica${started++}`;
    const replica = await startGateway(
      {},
      links[slot],
      { ...settings, REPLICA_NAME: name },
      logOf(name),
      WITNESS,
    );
    links[slot].onLoss = () =>
      world.note("troubles", { at: Date.now(), over: Date.now(), name, what: "no store" });
    world.replicas[slot] = { ...replica, name, link: links[slot] };
  };

  world.balancer = await startBalancer(world, random);
  const startEdge = (_, number) =>
    startGateway(
      world.balancer,
      undefined,
      { ...edgeEnv, UPSTREAM_KIND: "throughline" },
      logOf(`edge${number}`),
    );
  const launching = links.map((_, slot) => world.launch(slot));
  world.edges = await Promise.all(Array.from({ length: edges }, startEdge));
  await Promise.all(launching);
  return world;
}
