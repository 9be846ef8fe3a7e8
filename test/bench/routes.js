/** The routes other than a run's own, each on a usual input and on ten times as much. */
import { json } from "node:stream/consumers";
import { cpuOf, memoryOf, startGateway, startOwnRedis } from "../support/children.js";
import { bodiesOf } from "./histories.js";
import { chosen, clock, idOf, median, read, send, start, table, times } from "./load.js";
import { STREAMS } from "./shapes.js";

const TRIALS = 5;
const SETTINGS = { ADMIN_PORT: "0", THROUGHLINE_STEERING: "steer", THROUGHLINE_STEER_GRACE: "0s" };
const DELTAS_IN_A_MESSAGE = 200;

const call = (url, method = "GET") => send(url, method, Buffer.alloc(0));
const urlOf = (replica, id) => `${replica.url}/v1/responses/${id}`;
const messagesOf = (deltas) => ({
  mode: "prose",
  shape: "sparse",
  bytes: 1000,
  events: DELTAS_IN_A_MESSAGE,
  messages: deltas / DELTAS_IN_A_MESSAGE,
});

function expect(actual, expected) {
  if (actual !== expected) throw new Error(`Expected ${expected}, and got ${actual}`);
}

async function finishedRun(replica, deltas) {
  const response = await start(replica, messagesOf(deltas));
  await read(response, deltas);
  return idOf(response);
}

/** Resolves once the run's client has this many finished items. The run then stays open. */
function whenShown(response, items) {
  let [rest, seen] = ["", 0];
  return new Promise((resolve, reject) => {
    response.on("error", reject).on("data", (chunk) => {
      const frames = (rest + chunk).split("\n\n");
      rest = frames.pop();
      seen += frames.filter((frame) => frame.includes('"type":"response.output_item.done"')).length;
      if (seen >= items) resolve(idOf(response));
    });
  });
}

async function liveRun(replica, deltas) {
  const plan = { ...messagesOf(deltas), staysOpen: true };
  return whenShown(await start(replica, plan), plan.messages);
}

const startWithHistory = (replica, kilobytes, plan) =>
  send(replica.url + STREAMS.sparse.path, "POST", bodiesOf("supervisor", kilobytes * 1000)(true, plan));

async function runWithHistory(replica, kilobytes) {
  const response = await startWithHistory(replica, kilobytes, { events: 1 });
  await read(response, 1);
  return idOf(response);
}

async function retrieve(replica, id, deltas) {
  expect((await json(await call(urlOf(replica, id)))).output.length, deltas / DELTAS_IN_A_MESSAGE);
}

async function makeRuns(replica, count) {
  for (let made = 0; made < count; made += 10) {
    await Promise.all(times(10, async () => read(await start(replica, { mode: "deltas", events: 1 }), 1)));
  }
}

/**
 * `prepare` makes the input on one replica, and `use` gives that input to the route on another, which is timed.
 * A route that `consumes` its input, or would have it cached, gets a new one for each trial.
 */
const ROUTES = {
  retrieve: { usual: 2000, unit: "deltas", prepare: finishedRun, use: retrieve },
  poll: { usual: 2000, unit: "deltas", prepare: liveRun, use: retrieve },
  resume: {
    usual: 2000,
    unit: "deltas",
    prepare: finishedRun,
    use: async (replica, id, deltas) => read(await call(`${urlOf(replica, id)}?stream=true`), deltas),
  },
  "resume-at-end": {
    usual: 2000,
    unit: "deltas",
    async prepare(replica, deltas) {
      const id = await finishedRun(replica, deltas);
      const frames = (await (await call(`${urlOf(replica, id)}?stream=true`)).toArray()).join("");
      const lastDelta = frames.split("\n\n").findLast((frame) => frame.includes('"delta":'));
      return { id, cursor: /"sequence_number":(\d+)/.exec(lastDelta)[1] - 1 };
    },
    use: async (replica, { id, cursor }) =>
      read(await call(`${urlOf(replica, id)}?stream=true&starting_after=${cursor}`), 1),
  },
  cancel: {
    usual: 2000,
    unit: "deltas",
    consumes: true,
    prepare: liveRun,
    use: async (replica, id) =>
      expect((await json(await call(`${urlOf(replica, id)}/cancel`, "POST"))).status, "cancelled"),
  },
  delete: {
    usual: 2000,
    unit: "deltas",
    consumes: true,
    prepare: finishedRun,
    use: async (replica, id) => expect((await json(await call(urlOf(replica, id), "DELETE"))).deleted, true),
  },
  steer: {
    usual: 100,
    unit: "KB of history",
    consumes: true,
    prepare: async (replica, kilobytes) =>
      whenShown(await startWithHistory(replica, kilobytes, { mode: "silent" }), 1),
    use: async (replica, id) =>
      read(await start(replica, { mode: "deltas", events: 1 }, { previous_response_id: id }), 1),
  },
  "input-page": {
    usual: 100,
    unit: "KB of history",
    consumes: true,
    prepare: runWithHistory,
    use: async (replica, id) =>
      expect((await json(await call(`${urlOf(replica, id)}/input_items`))).data.length, 20),
  },
  "input-all": {
    usual: 100,
    unit: "KB of history",
    consumes: true,
    prepare: runWithHistory,
    async use(replica, id) {
      for (let page = { has_more: true, last_id: "" }; page.has_more; ) {
        page = await json(await call(`${urlOf(replica, id)}/input_items?limit=100&after=${page.last_id}`));
      }
    },
  },
  upload: {
    usual: 5,
    unit: "MB",
    prepare: (_, megabytes) => Buffer.alloc(megabytes * 1e6, "x"),
    use: async (replica, file) =>
      expect(await json(await send(`${replica.url}/files`, "POST", file)), file.length),
  },
  "page-list": {
    usual: 50,
    unit: "runs",
    prepare: makeRuns,
    use: async (replica) => expect((await json(await call(`${replica.admin}/api/runs`))).runs.length, 50),
  },
  "page-run": {
    usual: 2000,
    unit: "deltas",
    prepare: finishedRun,
    use: async (replica, id) =>
      expect((await json(await call(`${replica.admin}/api/runs/${id}`))).source, "log"),
  },
};

async function measure(upstream, name) {
  const { usual, unit, consumes, prepare, use } = ROUTES[name];
  const redis = await startOwnRedis();
  const replicas = await Promise.all(times(2, () => startGateway(upstream, redis, SETTINGS)));
  const [maker, timed] = replicas;
  const cpu = () => (cpuOf(maker.pid) + cpuOf(timed.pid) + cpuOf(redis.pid())) / 1000;
  const idle = memoryOf(timed.pid, "VmHWM");

  async function trials(size) {
    const [walls, cpus] = [[], []];
    let input = await prepare(maker, size);
    for (let trial = 0; trial < TRIALS; trial++) {
      if (consumes && trial > 0) input = await prepare(maker, size);
      const [cpuBefore, startedAt] = [cpu(), clock()];
      await use(timed, input, size);
      walls.push(clock() - startedAt);
      cpus.push(cpu() - cpuBefore);
    }
    return { wall: median(walls), cpu: median(cpus), grown: (memoryOf(timed.pid, "VmHWM") - idle) / 1e6 };
  }
  const [cold, large] = [await trials(usual), await trials(10 * usual)];
  // The time that a new process spends on compiling would hide how a route grows. Its peak only ever rises.
  const small = { ...(await trials(usual)), grown: cold.grown };
  await Promise.all(replicas.map(({ kill }) => kill()));
  await redis.stop();
  return [
    ...[name, `${usual} ${unit}`],
    ...[small.wall, large.wall, small.cpu, large.cpu, large.cpu / small.cpu, small.grown, large.grown],
  ];
}

export async function routes(upstream) {
  const rows = [];
  for (const name of chosen("ROUTES", Object.keys(ROUTES))) {
    rows.push(
      await measure(upstream, name).catch((cause) => {
        throw new Error(`${name} failed`, { cause });
      }),
    );
  }
  table(
    "The other routes, on a usual input and on ten times as much",
    ["Route", "Usual input", "ms", "at 10×", "CPU ms", "at 10×", "CPU ×", "Peak MB over idle", "at 10×"],
    rows,
  );
}
