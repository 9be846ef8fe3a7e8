import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { connect } from "node:net";
import { createServer } from "node:tls";
import { describe, expect, onTestFinished, test } from "vitest";
import { connect as connectTo } from "../../src/store/redis/client.ts";
import { ask, clientOf, saidIn } from "../support/client.ts";
import { ended, fleet, logged, redis } from "../support/fleet.ts";
import { ACL, certificate, SECURED, urlOf, user } from "../support/redis-secured.ts";
import { at, listen } from "../support/stage.ts";

const SHAPES = Object.keys(SECURED);
const failures = ({ logs }) => logs.filter((line) => line.msg === "Redis failed");
const durable = async (replica) => (await replica.post()).headers["x-throughline-durable"] !== "false";
const replicaOn = async (store, env) => (await fleet({ store, env, size: 1, steps: 1 })).a;

/** A replica that has logged this cause, and however many requests follow, logs it no more. */
async function refused(store, env, reason, remedy) {
  const replica = await replicaOn(store, { THROUGHLINE_STORE_PATIENCE: "100ms", ...env });
  const said = () => failures(replica).filter((line) => reason.test(line.reason));
  await replica.post();
  await expect.poll(() => (said().length > 0 ? "logged" : failures(replica))).toBe("logged");
  expect(said()[0].remedy).toEqual(remedy && expect.stringContaining(remedy));
  await Promise.all(Array.from({ length: 8 }, (_, index) => replica.post(ask(`run ${index}`))));
  expect(said().length).toBeLessThan(4);
  expect(JSON.stringify(replica.logs)).not.toContain("hunter2");
  return replica;
}

test("the documented ACL has every command that the store sends", () => {
  const sources = readdirSync("src/store/redis", { recursive: true })
    .filter((file) => /\.(lua|ts)$/.test(file) && !/^(client|connection)\.ts$/.test(file))
    .map((file) => readFileSync(`src/store/redis/${file}`, "utf8"));
  const calls = sources.join().matchAll(/redis\.p?call\(\s*['"](\w+)|\bclient\s*\.(\w+?)(?:Buffer)?\(/g);
  const sent = [...calls].map(([, inLua, direct]) => (inLua ?? direct).toLowerCase());
  expect(sent).toEqual(expect.arrayContaining(["time", "hmget", "zadd"]));
  expect(sent.filter((command) => !ACL.node.includes(`+${command}`))).toEqual([]);
});

test.each(SHAPES)(
  "%s, over TLS with the least ACL, carries a takeover, a steer and the operator's API",
  async (shape) => {
    const store = await SECURED[shape]();
    const env = { ADMIN_PORT: "0", THROUGHLINE_STEERING: "steer" };
    const { upstream, a, b } = await fleet({ store, env, processes: true });
    const turn = async (replica, prompt) =>
      (await replica.post(ask(prompt, { conversation: "c", background: true, stream: false }))).json.id;
    const [beforeDeath, beforeSteer] = [upstream.hold(at.delta(2)), upstream.hold(at.toolResult(4))];
    await Promise.all([a, b].map((replica) => logged(replica, "connected to Redis")));
    const rome = await turn(a, "Rome");
    await beforeDeath.reached;
    await a.kill();
    await beforeSteer.reached;
    const paris = await turn(b, "Paris");
    await logged(b, "steer");
    beforeSteer.release();
    expect((await ended(b, rome)).incomplete_details.reason).toBe("steered");
    expect(saidIn((await ended(b, paris)).output).at(-1)).toBe(upstream.whole("Paris").at(-1));

    const operator = clientOf(b.admin);
    for (const path of ["/api/runs", `/api/runs/${rome}`]) {
      expect(JSON.stringify((await operator.call("GET", path)).json)).toContain(rome);
    }
    expect((await b.call("DELETE", `/v1/responses/${paris}`)).status).toBe(200);
    // ioredis names its connections where it may, and carries on where it may not.
    for (const { client } of store.servers) {
      const denied = (await client.acl("LOG", 128)).map((entry) => entry[entry.indexOf("object") + 1]);
      expect(denied.filter((object) => !object.startsWith("client"))).toEqual([]);
    }
  },
);

test("a socket that fails twice, as TLS can, does not end the process", async () => {
  const client = connectTo({ redisUrls: [new URL((await redis()).url)] }, () => {});
  onTestFinished(() => client.disconnect());
  await once(client, "ready");
  for (const message of ["write after end", "alert decode error"]) {
    expect(() => client.stream.emit("error", new Error(message))).not.toThrow();
  }
});

describe("a front that routes by name", () => {
  async function front(pair, { port }) {
    const names = new Set();
    const keys = { key: readFileSync(pair.key), cert: readFileSync(pair.cert) };
    const server = createServer(keys, (socket) => {
      names.add(socket.servername);
      const target = connect(port, "127.0.0.1").on("error", () => {});
      socket.on("error", () => {}).on("close", () => target.destroy());
      socket.pipe(target).pipe(socket);
    });
    return { ...(await listen(server)), names };
  }

  test.each([
    ["localhost", "localhost"],
    ["127.0.0.1", false],
  ])("at %s is sent the name %s", async (host, name) => {
    const pair = certificate("DNS:localhost,IP:127.0.0.1");
    const { port, names } = await front(pair, await redis());
    const replica = await replicaOn({ url: `rediss://${host}:${port}` }, { REDIS_CA_FILE: pair.cert });
    await expect.poll(() => durable(replica)).toBe(true);
    expect([...names]).toEqual([name]);
  });

  test("is sent the configured name by way of a Sentinel, and for the address that it announces", async () => {
    const pair = certificate();
    const master = await front(pair, await redis());
    const lines = [`sentinel monitor main 127.0.0.1 ${master.port} 1`];
    const sentinel = await front(pair, await redis(lines, ["--sentinel"]));
    const env = { REDIS_CA_FILE: pair.cert, REDIS_SENTINEL_MASTER: "main" };
    const replica = await replicaOn({ url: `rediss://localhost:${sentinel.port}` }, env);
    await expect.poll(() => durable(replica)).toBe(true);
    expect([...sentinel.names, ...master.names]).toEqual(["localhost", "localhost"]);
  });

  test("is refused at an announced address if its certificate names another host", async () => {
    const [ours, other] = [certificate(), certificate("DNS:other.test")];
    const master = await front(other, await redis());
    const lines = [`sentinel monitor main 127.0.0.1 ${master.port} 1`];
    const sentinel = await front(ours, await redis(lines, ["--sentinel"]));
    const REDIS_CA = [ours, other].map(({ cert }) => readFileSync(cert, "utf8")).join("");
    const store = { url: `rediss://localhost:${sentinel.port}` };
    await refused(store, { REDIS_CA, REDIS_SENTINEL_MASTER: "main" }, /other\.test/, "must name a host");
    expect(master.names.size).toBe(0);
  });
});

describe("the log gives the cause of", () => {
  test.each(SHAPES)(
    "a wrong password, a bad certificate and each fault that is peculiar to %s",
    async (shape) => {
      const store = await SECURED[shape]();
      const url = (host, password) => ({ REDIS_URL: urlOf("rediss", host, store.port, password) });
      await refused(store, url("localhost", "not-hunter2"), /WRONGPASS/, "REDIS_URL");
      await refused(store, { REDIS_CA_FILE: "" }, /self.signed/, "REDIS_CA");
      await refused(store, url("127.0.0.1"), /altnames/, "must name a host");
      if (shape === "Sentinel") {
        await refused(store, { REDIS_SENTINEL_PASSWORD: "not-hunter2" }, /WRONGPASS/, "SENTINEL_PASSWORD");
        await refused(store, { REDIS_SENTINEL_MASTER: "other" }, /No such master/, "REDIS_SENTINEL_MASTER");
        await store.servers[1].client.acl("SETUSER", "throughline", "resetchannels");
        await refused(store, {}, /channel/, "ACL");
      }
      if (shape === "Cluster") {
        await refused(store, { REDIS_CLUSTER: "false" }, /Cluster node/, "REDIS_CLUSTER=true");
        for (const { client } of store.servers)
          await client.acl("SETUSER", "throughline", "-cluster", "+cluster|slots");
        await refused(store, {}, /NOPERM.*cluster/, "ACL");

        const [from, to] = store.servers.map(({ client }) => client);
        const slot = await from.cluster("KEYSLOT", "{roster}");
        const [source, target] = slot < 8192 ? [from, to] : [to, from];
        for (const client of [from, to])
          await client.acl("SETUSER", "throughline", "+cluster|info", "-asking");
        await source.cluster("SETSLOT", slot, "MIGRATING", await target.cluster("MYID"));
        await refused(store, { THROUGHLINE_REDIS_PREFIX: "throughline:moving" }, /'asking'/, "ACL");
      }
    },
  );

  test("a server that wants a client's certificate", async () => {
    const store = await SECURED["a single node"]();
    const [{ client }] = store.servers;
    await client.config("SET", "tls-auth-clients", "yes");
    await refused(store, {}, /certificate required/, "tls-auth-clients no");
  });

  test("a server of another shape than the settings say", async () => {
    const plain = await redis();
    await refused(plain, { REDIS_CLUSTER: "true" }, /cluster support disabled/, "unset REDIS_CLUSTER");
    await refused(plain, { REDIS_SENTINEL_MASTER: "main" }, /unknown command/, "must name Sentinels");
    const sentinel = await redis([`sentinel monitor main 127.0.0.1 ${plain.port} 1`], ["--sentinel"]);
    await refused(sentinel, {}, /is a Sentinel/, "set REDIS_SENTINEL_MASTER");
    await refused(await redis(["cluster-enabled yes"]), { REDIS_CLUSTER: "true" }, /CLUSTERDOWN/);
  });

  test.each([
    ["+time", /'time'|can't run this command/],
    ["+evalsha", /'evalsha'/],
    ["+publish", /'publish'/],
    ["&throughline:*", /channel/],
    ["~throughline:*", /key/],
  ])("an ACL without %s", async (lacking, reason) => {
    const { port } = await redis([user(ACL.node.filter((rule) => rule !== lacking))]);
    await refused({ url: urlOf("redis", "127.0.0.1", port) }, {}, reason, "ACL");
  });

  test("an error in a script, with the script's name", async () => {
    const store = await redis();
    await store.client.set("throughline:{roster}:leases", "not a sorted set");
    expect(failures(await refused(store, {}, /WRONGTYPE/))).toContainEqual(
      expect.objectContaining({ script: "renew" }),
    );
  });

  test("a server that quotes the password back", async () => {
    const { port } = await redis(['rename-command AUTH ""']);
    await refused({ url: urlOf("redis", "127.0.0.1", port) }, {}, /unknown command/);
  });

  test("a database that does not exist, and database 0 stays empty", async () => {
    const { url, client } = await redis();
    const replica = await refused({ url: `${url}/20` }, {}, /DB index/, "database");
    expect([await durable(replica), await client.dbsize()]).toEqual([false, 0]);
  });
});
