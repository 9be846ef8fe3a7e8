/** Loaded into a gateway with `--import`. One SIGUSR2 starts a CPU profile, and the next saves it. */
import { writeFileSync } from "node:fs";
import { Session } from "node:inspector/promises";

const session = new Session();
session.connect();
await session.post("Profiler.enable");
await session.post("Profiler.setSamplingInterval", { interval: 250 });
let isProfiling = false;

process.on("SIGUSR2", async () => {
  isProfiling = !isProfiling;
  const { profile } = await session.post(isProfiling ? "Profiler.start" : "Profiler.stop");
  if (profile) writeFileSync(process.env.PROFILE_FILE, JSON.stringify(profile));
  console.log(JSON.stringify({ msg: "profiler" }));
});
