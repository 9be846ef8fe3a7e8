/** What only Throughline does: checkpoints, silent runs, takeovers and steers, and how it all scales. */
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { cpuOf, memoryOf, redisStat, startGateway, startOwnRedis } from "../support/children.js";
import { timeToFirstEvent } from "./compare.js";
import { clock, idOf, median, percentile, read, send, start, table, times, timesAt } from "./load.js";

const STEERING = { THROUGHLINE_STEERING: "steer" };

/** Fresh replicas on a fresh Redis, for one measurement. */
async function withReplicas(upstream, count, env, measure) {
  const redis = await startOwnRedis();
  const logged = {};
  const onLog = ({ msg }) => {
    logged[msg] = (logged[msg] ?? 0) + 1;
  };
  const replicas = await Promise.all(times(count, () => startGateway(upstream, redis, env, onLog)));
  await timesAt(upstream);
  const result = await measure(replicas, redis, logged);
  await Promise.all([redis.stop(), ...replicas.map(({ kill }) => kill())]);
  return result;
}

async function openSilentRuns(replica, count, fields) {
  const open = async () =>
    (await start(replica, { mode: "silent", note: "leg" }, fields)).on("error", () => {}).resume();
  for (let opened = 0; opened < count; opened += 50) await Promise.all(times(50, open));
}

/** With Redis a known distance away, the wait that this adds counts the round trips. */
export async function trips(upstream) {
  const DISTANCE = 20;
  const redis = await startOwnRedis();
  let delay = 0;
  const network = createServer({ noDelay: true }, (client) => {
    const server = connect({ port: redis.port, host: "127.0.0.1", noDelay: true });
    client.on("data", (chunk) =>
      delay ? setTimeout(() => server.write(chunk), delay) : server.write(chunk),
    );
    server.on("error", () => {}).pipe(client.on("error", () => {}));
  });
  await once(network.listen(0, "127.0.0.1"), "listening");
  const replica = await startGateway(upstream, { url: `redis://127.0.0.1:${network.address().port}` });
  const client = new Redis(network.address().port, "127.0.0.1");
  const measure = async (dialect) => {
    const wait = await timeToFirstEvent(replica, 30, { "x-throughline-dialect": dialect });
    const pingedAt = clock();
    for (let ping = 0; ping < 20; ping++) await client.ping();
    return [wait, (clock() - pingedAt) / 20];
  };
  await timeToFirstEvent(replica, 1000);
  const rows = [];
  for (const dialect of ["upstream", "openai"]) {
    delay = 0;
    const near = await measure(dialect);
    delay = DISTANCE;
    const far = await measure(dialect);
    rows.push([dialect, near[0], far[0], (far[0] - near[0]) / (far[1] - near[1])]);
  }
  client.disconnect();
  table(
    "Round trips to Redis before the first event",
    ["Dialect", "Near ms", `${DISTANCE} ms away`, "Round trips"],
    rows,
  );
  await Promise.all([replica.kill(), redis.stop(), network.close()]);
}

export async function checkpoint(upstream) {
  const rows = await withReplicas(upstream, 1, {}, async ([replica]) => {
    const measure = async (bytes) => {
      const gaps = [];
      while (gaps.length < 11) {
        await read(await start(replica, { mode: "legs", legs: 2, bytes, note: "leg" }));
        const { checkpoint, leg } = await timesAt(upstream);
        gaps.push(leg[1] - checkpoint[0]);
      }
      return [bytes / 1000, median(gaps), median(gaps) / (bytes / 1e6)];
    };
    return [await measure(100_000), await measure(1_000_000), await measure(3_900_000)];
  });
  table(
    "From the checkpoint leaving the upstream to the follow-up having arrived",
    ["History KB", "p50 ms", "ms per MB"],
    rows,
  );
}

export async function silent(upstream) {
  const WATCH = 20;
  const rows = await withReplicas(upstream, 2, {}, async ([replica], redis, logged) => {
    await timeToFirstEvent(replica, 500);
    const empty = memoryOf(replica.pid);
    const stats = () =>
      Promise.all(
        ["total_commands_processed", "total_net_input_bytes", "total_net_output_bytes"].map((name) =>
          redisStat(redis, name),
        ),
      );
    const baseline = await redisStat(redis, "used_memory");
    const watch = async (runs) => {
      await sleep(2000);
      const [before, cpu] = [await stats(), cpuOf(replica.pid)];
      await sleep(WATCH * 1000);
      const [commands, received, sent] = (await stats()).map(
        (value, index) => (value - before[index]) / WATCH,
      );
      const inRedis = ((await redisStat(redis, "used_memory")) - baseline) / runs / 1000;
      const busy = (cpuOf(replica.pid) - cpu) / WATCH / 10_000;
      return [
        runs,
        (memoryOf(replica.pid) - empty) / runs / 1000,
        inRedis,
        busy,
        commands,
        received + sent,
        logged.takeover ?? 0,
      ];
    };
    await openSilentRuns(replica, 500);
    const few = await watch(500);
    await openSilentRuns(replica, 4500);
    return [few, await watch(5000)];
  });
  const head = [
    "Runs",
    "KB each, resident",
    "KB each in Redis",
    "% of a core",
    "Redis commands/s",
    "Redis bytes/s",
    "Takeovers",
  ];
  table("Open, silent runs on one replica, with a second watching", head, rows);
}

export async function takeover(upstream) {
  const measure = (runs) =>
    withReplicas(upstream, 2, {}, async ([doomed]) => {
      await openSilentRuns(doomed, runs, { background: true });
      // A replica claims nothing in its first lease.
      await sleep(6000);
      await timesAt(upstream);
      const killedAt = clock();
      await doomed.kill();
      const legs = [];
      for (; legs.length < runs && clock() - killedAt < 60_000; await sleep(500)) {
        legs.push(...((await timesAt(upstream)).leg ?? []));
      }
      return [runs, legs.length, ...[0, 0.5, 1].map((share) => (percentile(legs, share) - killedAt) / 1000)];
    });
  const rows = [await measure(50), await measure(1000), await measure(1000), await measure(1000)];
  table(
    "From kill -9 to the next leg reaching the upstream, at default settings",
    ["Runs", "Went on", "First s", "Median s", "Last s"],
    rows,
  );
}

export async function steer(upstream) {
  const gaps = await withReplicas(upstream, 2, STEERING, async ([a, b]) => {
    const gaps = [];
    while (gaps.length < 100) {
      const first = await start(a, { mode: "tool" });
      const second = await start(
        b,
        { mode: "deltas", events: 1, note: "leg" },
        { previous_response_id: idOf(first) },
      );
      await Promise.all([read(first), read(second, 1)]);
      const { boundary, leg } = await timesAt(upstream);
      gaps.push(leg[0] - boundary[0]);
    }
    return gaps;
  });
  table(
    "From the boundary to the new turn reaching the upstream, across replicas",
    ["p50 ms", "p99 ms", "Most"],
    [[0.5, 0.99, 1].map((share) => percentile(gaps, share))],
  );
}

const WORKLOADS = {
  events: [20_000, async ([a], events) => read(await start(a, { mode: "deltas", events }), events)],
  "KB in one event": [
    1000,
    async ([a], size) => read(await start(a, { mode: "output", bytes: size * 1000, asMessage: true })),
  ],
  legs: [10, async ([a], legs) => read(await start(a, { mode: "legs", legs, bytes: 200 }))],
  turns: [
    10,
    async ([a], turns) => {
      const conversation = String(clock());
      for (let turn = 0; turn < turns; turn++) {
        await read(await start(a, { mode: "deltas", events: 20 }, { conversation }), 20);
      }
    },
  ],
  readers: [
    10,
    async ([a, b], readers) => {
      const first = await start(a, { mode: "deltas", events: 2000 });
      const follow = async (index) =>
        read(await send(`${[a, b][index % 2].url}/v1/responses/${idOf(first)}?stream=true`, "GET"), 2000);
      await Promise.all([read(first, 2000), ...times(readers - 1, follow)]);
    },
  ],
};

async function storedIn({ client }) {
  const keys = await client.keys("*}:run:*");
  const values = await Promise.all(
    [...keys, ...(await client.keys("*:conversation"))].map((key) => client.hvalsBuffer(key)),
  );
  return values.flat().reduce((sum, value) => sum + value.length, 0);
}

export async function scaling(upstream) {
  const rows = [];
  for (const [name, [base, work]] of Object.entries(WORKLOADS)) {
    const measure = (amount) =>
      withReplicas(upstream, 2, STEERING, async (replicas, redis) => {
        for (let warming = 0; warming < 10; warming++) await work(replicas, base);
        const [stored, took] = [await storedIn(redis), []];
        while (took.length < 11) {
          const startedAt = clock();
          await work(replicas, amount);
          took.push(clock() - startedAt);
        }
        return [median(took), memoryOf(replicas[0].pid, "VmHWM"), (await storedIn(redis)) - stored];
      });
    const [small, large] = [await measure(base), await measure(10 * base)];
    rows.push([
      `${base} to ${10 * base} ${name}`,
      small[0],
      ...large.map((value, index) => value / small[index]),
    ]);
  }
  table(
    "Ten times the work",
    ["", "Time before, ms", "Time ×", "Peak resident memory ×", "Stored bytes ×"],
    rows,
  );
}
