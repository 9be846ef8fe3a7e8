/** Finds the real programs that tests need, and installs a missing one where that is allowed. */
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

const CACHE = fileURLToPath(new URL("../../.cache/", import.meta.url));

const PROGRAMS = {
  "redis-server": { conda: "redis-server", apt: "redis-server", brew: "redis" },
  nginx: { conda: "nginx", apt: "nginx-light", brew: "nginx" },
  chromium: {
    apt: "chromium",
    brew: "--cask google-chrome",
    also: ["chromium-browser", "google-chrome", "Google Chrome"],
  },
  curl: { apt: "curl", brew: "curl", onlyOnDemand: true },
  jq: { conda: "jq", apt: "jq", brew: "jq", onlyOnDemand: true },
  openssl: { apt: "openssl", brew: "openssl", onlyOnDemand: true },
  "llama-server": {
    conda: "llama.cpp=*=cpu*",
    onlyOnDemand: true,
    advice:
      "Install micromamba, mamba or conda and try again, or install llama.cpp yourself (brew install llama.cpp) " +
      "and put llama-server on the PATH or its path in LLAMA_SERVER.",
  },
};

/** Where programs are put that is often not on the PATH. */
const ELSEWHERE = ["/usr/sbin", "/Applications/Google Chrome.app/Contents/MacOS"];

function onPath(name, ...folders) {
  return [...process.env.PATH.split(delimiter), ...folders]
    .map((folder) => join(folder, name))
    .find(existsSync);
}

export function find(name) {
  const names = [name, ...(PROGRAMS[name].also ?? [])];
  return names.map((one) => onPath(one, join(CACHE, name, "bin"), ...ELSEWHERE)).find(Boolean);
}

/** Each way is a list of commands. The system's packages are only touched where that needs no password. */
function waysToInstall(name) {
  const { conda, apt, brew } = PROGRAMS[name];
  const root = process.getuid?.() === 0 ? [] : ["sudo", "-n"];
  const create = [
    "create",
    "-y",
    "-q",
    "-p",
    join(CACHE, name),
    "--override-channels",
    "-c",
    "conda-forge",
    conda,
  ];
  return [
    ...["micromamba", "mamba", "conda"].map((tool) => conda && onPath(tool) && [[tool, ...create]]),
    apt &&
      onPath("apt-get") && [
        [...root, "apt-get", "update", "-qq"],
        [...root, "apt-get", "install", "-y", "-qq", "--no-install-recommends", apt],
      ],
    brew && onPath("brew") && [["brew", "install", ...brew.split(" ")]],
  ].filter(Boolean);
}

export function ensure(name) {
  for (const commands of find(name) ? [] : waysToInstall(name)) {
    console.log(`${name} is not installed. Getting it with: ${commands.at(-1).join(" ")}`);
    const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive" };
    const run = ([command, ...args]) =>
      spawnSync(command, args, { env, stdio: ["ignore", "ignore", "inherit"] }).status === 0;
    if (commands.every(run) && find(name)) break;
  }
  const { apt, brew, advice } = PROGRAMS[name];
  const line = process.platform === "darwin" ? `brew install ${brew}` : `sudo apt-get install ${apt}`;
  const found = find(name);
  if (!found) throw new Error(`${name} is needed and could not be installed. ${advice ?? `Run: ${line}`}`);
  return found;
}

/** Vitest's global set-up. */
export function setup() {
  for (const [name, { onlyOnDemand }] of Object.entries(PROGRAMS)) if (!onlyOnDemand) ensure(name);
}
