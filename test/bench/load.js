/** The benchmarks' client, and their arithmetic. */
import { Agent, request } from "node:http";
import { fileURLToPath } from "node:url";
import { startServer } from "../support/children.js";
import { STREAMS } from "./shapes.js";

const agent = new Agent({ keepAlive: true, maxFreeSockets: 1024 });
const DELTA = /(?:"delta":|_delta","text":|"delta":\{"content":)"(\d*)/;
let count = 0;

/** Milliseconds on the machine's monotonic clock, which all its processes share. */
export const clock = () => Number(process.hrtime.bigint() / 1000n) / 1000;

export const percentile = (values, share) =>
  Float64Array.from(values).sort()[Math.floor((values.length - 1) * share)];
export const median = (values) => percentile(values, 0.5);
export const times = (number, make) => Array.from({ length: number }, (_, index) => make(index));

/** The names that a variable lists, or else all of them. */
export function chosen(variable, names) {
  const listed = process.env[variable]?.split(",") ?? names;
  if (listed.every((name) => names.includes(name))) return listed;
  throw new Error(`${variable} takes any of: ${names.join(",")}`);
}

export const startUpstream = () => startServer([fileURLToPath(new URL("upstream.js", import.meta.url))]);

export function send(url, method, body, headers = {}) {
  return new Promise((resolve, reject) => {
    request(
      url,
      { method, agent, headers: { "content-type": "application/json", ...headers } },
      (response) =>
        response.statusCode === 200
          ? resolve(response.setEncoding("utf8"))
          : reject(new Error(`${url} answered ${response.statusCode}`)),
    )
      .on("error", reject)
      .end(Buffer.isBuffer(body) ? body : JSON.stringify(body));
  });
}

/** `plan` tells the upstream what to do. */
export function start({ url }, plan, fields = {}, headers = {}) {
  const { path, list = "input", fields: needed } = STREAMS[plan.shape] ?? STREAMS.sparse;
  const body = {
    [list]: [{ role: "user", content: `Question ${count++}` }],
    stream: true,
    custom_inputs: plan,
    ...needed,
    ...fields,
  };
  return send(url + path, "POST", body, headers);
}

export const idOf = (response) => response.headers["x-throughline-response-id"];

/** Reads a stream to its end, and throws unless it was whole and had this many deltas. */
export async function read(response, deltas = 0, delays = undefined, ending = "data: [DONE]") {
  let [rest, seen, last, firstAt] = ["", 0, "", undefined];
  response.on("data", (chunk) => {
    const now = clock();
    // Splitting a long frame anew for each of its chunks would take time with the square of its length.
    const frames = chunk.includes("\n") ? (rest + chunk).split("\n\n") : [rest + chunk];
    rest = frames.pop();
    for (const frame of frames) {
      const sentAt = DELTA.exec(frame)?.[1];
      if (sentAt !== undefined && seen++ === 0) firstAt = now;
      if (sentAt !== undefined) delays?.push(now - sentAt / 1000);
      else if (frame.includes('data: {"type":"error"')) last = "error";
      else if (last !== "error" && !last.includes(ending)) last = frame;
    }
  });
  await new Promise((resolve, reject) => response.on("end", resolve).on("error", reject));
  if (seen !== deltas || !last.includes(ending)) {
    throw new Error(`Got ${seen} of ${deltas} deltas, and then: ${last}`);
  }
  return { firstAt };
}

export async function timesAt(upstream) {
  return (await fetch(`${upstream.url}/times`)).json();
}

export function table(title, head, rows) {
  const cell = (value) =>
    typeof value === "number" ? Number(value.toPrecision(3)).toLocaleString("en") : value;
  const lines = [head, head.map(() => "---"), ...rows].map((row) => `| ${row.map(cell).join(" | ")} |`);
  console.log(`\n${title}\n\n${lines.join("\n")}`);
}
