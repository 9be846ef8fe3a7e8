/** CPU profiles of a gateway's main thread, taken while a benchmark measures it. */
import { randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, renameSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { table } from "./load.js";

const FOLDER = fileURLToPath(new URL("../../.cache/profiles/", import.meta.url));
const PROFILER = new URL("profiler.js", import.meta.url).href;

/** `start` takes a gateway's settings, a listener for its log and Node's flags. Without `PROFILE` it gets none. */
export async function startProfiled(start) {
  if (!process.env.PROFILE) return start();
  mkdirSync(FOLDER, { recursive: true });
  const unnamed = FOLDER + randomUUID();
  let onToggled;
  const onLog = ({ msg }) => msg === "profiler" && onToggled();
  const server = await start({ PROFILE_FILE: unnamed }, onLog, ["--import", PROFILER]);
  const toggle = () =>
    new Promise((resolve) => {
      onToggled = resolve;
      server.child.kill("SIGUSR2");
    });
  async function saveProfile(name) {
    await toggle();
    const file = `${FOLDER}${name}.cpuprofile`;
    renameSync(unnamed, file);
    table(file, ["Function", "Own share of the busy samples, %"], busiestIn(JSON.parse(readFileSync(file))));
  }
  return { ...server, startProfile: toggle, saveProfile };
}

function busiestIn({ nodes }) {
  const samples = new Map();
  let total = 0;
  for (const { callFrame, hitCount = 0 } of nodes) {
    const { functionName, url, lineNumber } = callFrame;
    if (functionName === "(idle)") continue;
    const place = url && ` ${url.replace(/.*\/(dist|node_modules)\//, "")}:${lineNumber + 1}`;
    const name = (functionName || "(anonymous)") + place;
    samples.set(name, (samples.get(name) ?? 0) + hitCount);
    total += hitCount;
  }
  const busiest = [...samples].sort((a, b) => b[1] - a[1]).slice(0, 25);
  return busiest.map(([name, count]) => [name, (100 * count) / total]);
}
