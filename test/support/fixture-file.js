/** Writes a fixture: all that Redis holds, beside what its recorder has to tell. */
import { writeFileSync } from "node:fs";
import { gzipSync } from "node:zlib";

/** Throws if the fixture exists, since none may be recorded again. */
export async function saveFixture(name, { client }, upstreams) {
  const keys = {};
  for (const key of (await client.keys("*")).sort()) keys[key] = await dump(client, key);
  const json = JSON.stringify({ recordedAt: Date.now(), upstreams, keys });
  writeFileSync(`test/fixtures/${name}.json.gz`, gzipSync(json), { flag: "wx" });
}

async function dump(client, key) {
  const type = await client.type(key);
  if (type === "set") return { set: await client.smembers(key) };
  if (type === "zset") {
    const members = await client.zrange(key, 0, -1);
    return {
      scores: Object.fromEntries(
        await Promise.all(members.map(async (one) => [one, Number(await client.zscore(key, one))])),
      ),
    };
  }
  const fields = Object.entries(await client.hgetallBuffer(key));
  const readable = (bytes) =>
    /^[ -~]*$/.test(bytes.toString("latin1")) ? bytes.toString() : { base64: bytes.toString("base64") };
  return { hash: Object.fromEntries(fields.map(([field, bytes]) => [field, readable(bytes)])) };
}
