/** An agent's traffic, which has a long history and a short answer, through Throughline and two plain proxies. */
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { cpuOf, startGateway, startOwnRedis, startServer } from "../support/children.js";
import { RIVAL } from "./compare.js";
import { startEdge } from "./edge.js";
import { bodiesOf, PROTOCOLS } from "./histories.js";
import { chosen, clock, idOf, median, read, send, table, times } from "./load.js";
import { startProfiled } from "./profile.js";
import { namedUpstreams, STREAMS } from "./shapes.js";

export const ANSWER = { events: 60, every: 1 };
const ROUNDS = Number(process.env.ROUNDS ?? 2);
const FORMS = ["stream", "whole"];

/** In one round, each of `clients` sends `requests`, one after another. */
const SIZES = {
  "1KB": { bytes: 1e3, clients: 6, requests: 7 },
  "100KB": { bytes: 1e5, clients: 4, requests: 6 },
  "1MB": { bytes: 1e6, clients: 2, requests: 4 },
  "10MB": { bytes: 1e7, clients: 1, requests: 2 },
};
const WARM_UP_SIZES = ["1KB", "100KB", "1MB"];

async function startRival(name, upstream) {
  const server = await startServer([RIVAL, name], { UPSTREAM_URL: upstream.url });
  return { url: server.url, servers: { proxy: server } };
}

async function startReplica(upstream) {
  const redis = await startOwnRedis();
  const proxy = await startProfiled((env, ...rest) =>
    startGateway(upstream, redis, { ...namedUpstreams(upstream), ...env }, ...rest),
  );
  return {
    url: proxy.url,
    isGateway: true,
    servers: { proxy, redis: { pid: redis.pid(), kill: redis.stop } },
  };
}

/** No process serves two contenders, so none is warmed up or charged for another's requests. */
const CONTENDERS = {
  pipe: (upstream) => startRival("pipe", upstream),
  hono: (upstream) => startRival("hono", upstream),
  direct: startReplica,
  async edge(upstream) {
    const pool = await startReplica(upstream);
    const edge = await startProfiled((...options) => startEdge(pool, ...options));
    return { ...pool, url: edge.url, servers: { ...pool.servers, edge } };
  },
};

/** Each reads and checks an answer, and returns when the client had its first words. */
const READERS = {
  stream: async (response, shape) =>
    (await read(response, ANSWER.events, undefined, STREAMS[shape].last)).firstAt,
  /** The time that the upstream took from its first word to its last is left out. */
  async whole(response) {
    const reply = await text(response);
    const now = clock();
    const sentAt = /"(?:text|content)":"([\d ]+) "/.exec(reply)?.[1].split(" ") ?? [];
    if (sentAt.length !== ANSWER.events) throw new Error(`The answer is not whole: ${reply}`);
    return now - (sentAt.at(-1) - sentAt[0]) / 1000;
  },
};

/** Returns, for each request, the wait for its first words and whether it was a run. */
async function playRound({ name, url }, { protocol, size, form, bodies }) {
  const { clients, requests } = SIZES[size];
  const { shape } = PROTOCOLS[protocol];
  const outcomes = [];
  const client = async (n) => {
    // Clients that start together would measure only how they queue.
    await sleep((n * ANSWER.events * ANSWER.every) / clients);
    for (let sent = 0; sent < requests; sent++) {
      const body = bodies[size](form === "stream", ANSWER);
      const sentAt = clock();
      const response = await send(url + STREAMS[shape].path, "POST", body);
      outcomes.push({
        wait: (await READERS[form](response, shape)) - sentAt,
        isRun: Boolean(idOf(response)),
      });
    }
  };
  await Promise.all(times(clients, client)).catch((cause) => {
    throw new Error(`${name} failed on ${protocol}, ${size}, ${form}`, { cause });
  });
  return outcomes;
}

const cpuByServer = ({ servers }) =>
  Object.fromEntries(Object.entries(servers).map(([role, { pid }]) => [role, cpuOf(pid) / 1000]));

/** CPU is counted over all the rounds at once, so that work which a proxy puts off is counted too. */
async function measure(contenders, row) {
  const profiled = contenders.flatMap(({ name, servers }) =>
    Object.entries(servers)
      .filter(([, server]) => server.startProfile)
      .map(([role, server]) => ({ server, file: [row.protocol, row.size, row.form, name, role].join("-") })),
  );
  for (const { server } of profiled) await server.startProfile();
  const tallies = contenders.map((contender) => ({
    contender,
    before: cpuByServer(contender),
    outcomes: [],
  }));
  for (let round = 0; round < ROUNDS; round++) {
    for (const { contender, outcomes } of round % 2 ? tallies : tallies.toReversed()) {
      outcomes.push(...(await playRound(contender, row)));
    }
  }
  await sleep(50);
  const results = tallies.map(({ contender, before, outcomes }) => {
    const after = cpuByServer(contender);
    const spent = (role) => (role in after ? (after[role] - before[role]) / outcomes.length : 0);
    return {
      name: contender.name,
      cpu: spent("proxy") + spent("redis") + spent("edge"),
      inRedis: spent("redis"),
      inEdge: spent("edge"),
      wait: median(outcomes.map(({ wait }) => wait)),
      servedAs: contender.isGateway ? servedAs(contender, row, outcomes) : "",
    };
  });
  for (const { server, file } of profiled) await server.saveProfile(file);
  return results;
}

/** A row that should have been runs, and was not, would flatter the gateway. So it fails the benchmark. */
function servedAs({ name }, { protocol, form }, outcomes) {
  const passed = outcomes.filter(({ isRun }) => !isRun).length;
  if (passed === 0) return "runs";
  // With no edge and no key, an SDK retries such a request by itself.
  const mayPass = name === "direct" && form === "whole" && ["stateless", "chat"].includes(protocol);
  if (mayPass && passed === outcomes.length) return "passed through";
  process.exitCode = 1;
  return `WRONG: ${passed} of ${outcomes.length} passed through`;
}

function linesOf({ size, form }, results) {
  const hono = results.find(({ name }) => name === "hono");
  return results.map(({ name, cpu, inRedis, inEdge, wait, servedAs }) => [
    ...[size, form, name],
    ...[cpu, inRedis || "", inEdge || "", cpu / hono.cpu],
    ...[wait, wait / hono.wait, servedAs],
  ]);
}

export async function agent(upstream) {
  const only = new RegExp(process.env.ONLY ?? "", "i");
  const names = Object.keys(CONTENDERS).filter((name) => name === "hono" || only.test(name));
  const [sizes, forms] = [chosen("SIZES", Object.keys(SIZES)), chosen("FORMS", FORMS)];
  for (const protocol of chosen("PROTOCOLS", Object.keys(PROTOCOLS))) {
    const contenders = await Promise.all(
      names.map(async (name) => ({ name, ...(await CONTENDERS[name](upstream)) })),
    );
    const bodies = Object.fromEntries(
      [...new Set([...WARM_UP_SIZES, ...sizes])].map((size) => [size, bodiesOf(protocol, SIZES[size].bytes)]),
    );
    const rowsOf = (someSizes, someForms) =>
      someSizes.flatMap((size) => someForms.map((form) => ({ protocol, size, form, bodies })));

    // The one round of warm-up is the same whichever rows are chosen.
    for (const row of rowsOf(WARM_UP_SIZES, FORMS)) {
      await Promise.all(contenders.map((contender) => playRound(contender, row)));
    }
    const lines = [];
    for (const row of rowsOf(sizes, forms)) lines.push(...linesOf(row, await measure(contenders, row)));
    table(
      `An agent's requests: ${protocol}`,
      [
        "History",
        "Form",
        "",
        "CPU ms",
        "in Redis",
        "in the edge",
        "÷ Hono",
        "First event ms",
        "÷ Hono",
        "Served as",
      ],
      lines,
    );
    await Promise.all(contenders.flatMap(({ servers }) => Object.values(servers).map(({ kill }) => kill())));
  }
}
