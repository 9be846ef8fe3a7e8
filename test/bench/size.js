/** What runs take: in Redis, in memory, in polls and on a slow link. */
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { memoryOf, redisStat, startGateway, startOwnRedis } from "../support/children.js";
import { bytesInRedis } from "../support/prose.js";
import { slowLink } from "../support/slow-link.js";
import { clock, idOf, read, start, table, times } from "./load.js";

const DIALECTS = ["upstream", "openai"];
const inDialect = (dialect) => ({ "x-throughline-dialect": dialect });

/** How a stream ended, without holding it. */
async function endOf(starting) {
  const response = await starting.catch(() => undefined);
  let tail = "";
  response?.on("data", (chunk) => {
    tail = (tail + chunk).slice(-1000);
  });
  await (response && finished(response).catch(() => {}));
  if (!tail.endsWith("data: [DONE]\n\n")) return response ? "cut" : "refused";
  return /"type":"error","code":"(\w+)"/.exec(tail)?.[1] ?? "whole";
}

const tally = (endings) =>
  [...new Set(endings)]
    .map((ending) => `${endings.filter((one) => one === ending).length} ${ending}`)
    .join(", ");

export async function stored(upstream) {
  const BYTES = 8000;
  const measure = async (shape, dialect) => {
    const redis = await startOwnRedis();
    const replica = await startGateway(upstream, redis);
    const plan = { mode: "prose", shape, bytes: BYTES, events: 1500, every: 20 };
    const ending = await endOf(start(replica, plan, {}, inDialect(dialect)));
    const ratio = (await bytesInRedis(redis)) / BYTES;
    await Promise.all([redis.stop(), replica.kill()]);
    return ending === "whole" ? ratio : ending;
  };
  const row = async (shape) => [
    shape,
    ...(await Promise.all(DIALECTS.map((dialect) => measure(shape, dialect)))),
  ];
  const rows = await Promise.all(["sparse", "numbered", "chat"].map(row));
  table(
    "An 8 KB answer in 1,500 deltas at 50 a second, as a multiple of its size in Redis",
    ["Deltas", ...DIALECTS],
    rows,
  );
}

export async function large(upstream) {
  const rows = [];
  for (const [runs, dialect, plan] of [
    [2, "upstream", {}],
    [2, "openai", {}],
    [2, "upstream", { wide: true }],
    [2, "openai", { wide: true }],
    [12, "upstream", {}],
    [12, "openai", { wide: true }],
  ]) {
    const redis = await startOwnRedis();
    const replica = await startGateway(upstream, redis, {}, undefined, ["--max-old-space-size=512"]);
    const startedAt = clock();
    const run = () => endOf(start(replica, { mode: "output", bytes: 30e6, ...plan }, {}, inDialect(dialect)));
    const endings = await Promise.all(times(runs, run));
    const peak = endings.includes("cut") ? "died" : memoryOf(replica.pid, "VmHWM") / 1e6;
    rows.push([runs, dialect, plan.wide ? 2 : 1, tally(endings), peak, (clock() - startedAt) / 1000]);
    await Promise.all([redis.stop(), replica.kill()]);
  }
  const head = ["Runs", "Dialect", "Bytes a character", "Endings", "Peak MB", "Seconds"];
  table("Runs with a 30 MB tool output each, at once, on a replica with a 512 MB heap", head, rows);
}

export async function polls(upstream) {
  const rows = [];
  for (const shape of ["sparse", "numbered"]) {
    const redis = await startOwnRedis();
    const [a, b] = await Promise.all(times(2, () => startGateway(upstream, redis)));
    const plan = { mode: "prose", shape, bytes: 9000, events: 1500, messages: 100, staysOpen: true };
    const response = (await start(a, plan)).on("error", () => {}).resume();
    await sleep(5000);
    const before = await redisStat(redis, "total_net_output_bytes");
    let returned = 0;
    for (let poll = 0; poll < 5; poll++) {
      returned += (await (await fetch(`${b.url}/v1/responses/${idOf(response)}`)).arrayBuffer()).byteLength;
    }
    const fromRedis = (await redisStat(redis, "total_net_output_bytes")) - before;
    rows.push([shape, returned / 5e6, fromRedis / returned]);
    await Promise.all([redis.stop(), a.kill(), b.kill()]);
  }
  table(
    "Five polls of a live run on another replica",
    ["Deltas", "MB in each", "Read from Redis ÷ returned"],
    rows,
  );
}

export async function link(upstream) {
  const rows = [];
  for (const megabits of [100, 10]) {
    const redis = await startOwnRedis();
    const network = await slowLink(redis.port, (megabits * 1e6) / 8);
    let takeovers = 0;
    const onLog = ({ msg }) => {
      takeovers += Number(msg === "takeover");
    };
    const [a, b] = await Promise.all(
      [network, redis].map((store) => startGateway(upstream, store, {}, onLog)),
    );
    // A replica claims nothing in its first lease.
    await sleep(6000);
    const startedAt = clock();
    let ending;
    void endOf(start(a, { mode: "output", bytes: 15e6 })).then((how) => {
      ending = how;
    });
    const others = [];
    while (!ending) {
      const small = start(a, { mode: "deltas", events: 1 }, { background: true });
      others.push(
        await small
          .then((response) => read(response, 1))
          .then(
            () => "whole",
            () => "refused",
          ),
      );
    }
    rows.push([megabits, ending, (clock() - startedAt) / 1000, tally(others), takeovers]);
    await Promise.all([redis.stop(), a.kill(), b.kill(), network.close()]);
  }
  table(
    "A 15 MB event, with Redis behind a slow link",
    ["Mbit/s", "Its run", "Seconds", "Runs meanwhile", "Takeovers"],
    rows,
  );
}
