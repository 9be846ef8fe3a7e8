/** Installs the coding agents outside the repository, and keeps them off the network. Linux only. */
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { homedir, networkInterfaces } from "node:os";
import { join } from "node:path";

const VERSIONS = {
  "@anthropic-ai/claude-code": "2.1.358",
  "@openai/codex": "0.177.4",
  "opencode-ai": "1.19.5",
};

const CACHE_HOME = process.env.XDG_CACHE_HOME || join(homedir(), ".cache");
const CACHE = join(CACHE_HOME, "throughline", "agents");
const MARK = "COMPARE_IS_ISOLATED";

export const programOf = (name) => join(CACHE, "node_modules", ".bin", name);

export function installAgents() {
  const isInstalled = ([name, version]) => {
    const manifest = join(CACHE, "node_modules", name, "package.json");
    return existsSync(manifest) && JSON.parse(readFileSync(manifest, "utf8")).version === version;
  };
  if (Object.entries(VERSIONS).every(isInstalled)) return;
  const packages = Object.entries(VERSIONS).map(([name, version]) => `${name}@${version}`);
  console.log(`Installing ${packages.join(", ")} into ${CACHE}`);
  mkdirSync(CACHE, { recursive: true });
  const args = ["install", "--prefix", CACHE, "--save-exact", "--no-audit", "--no-fund", ...packages];
  if (spawnSync("npm", args, { cwd: CACHE, stdio: "inherit" }).status !== 0) {
    throw new Error("The coding agents could not be installed.");
  }
}

/** The mark alone is not trusted: loopback must be the only interface. */
export function isIsolated() {
  if (!process.env[MARK]) return false;
  if (Object.keys(networkInterfaces()).join() === "lo") return true;
  throw new Error(`${MARK} is set, but loopback is not the only network interface.`);
}

/** Runs Node with these arguments in a new network namespace, and returns its exit code. */
export async function runIsolated(args) {
  const PATH = `${process.env.PATH}:/usr/sbin:/sbin`;
  // Without root, a network namespace needs a user namespace around it.
  const namespaces = process.getuid() === 0 ? ["-n"] : ["-r", "-n"];
  const inside = [...namespaces, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"];
  if (spawnSync("unshare", [...inside, "true"], { env: { PATH }, stdio: "inherit" }).status !== 0) {
    throw new Error("--agents needs Linux, `ip`, and the right to run `unshare -n`. No agent was started.");
  }
  const env = { PATH, XDG_CACHE_HOME: CACHE_HOME, [MARK]: "1" };
  const child = spawn("unshare", [...inside, process.execPath, ...args], { env, stdio: "inherit" });
  // It ends its own children on SIGTERM, and could not on SIGKILL.
  process.on("exit", () => child.kill("SIGTERM"));
  const [code] = await once(child, "exit");
  return code ?? 1;
}
