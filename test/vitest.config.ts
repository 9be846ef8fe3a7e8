import { defineConfig } from "vitest/config";
import { BaseSequencer } from "vitest/node";

/** Slowest first. Any other file takes a few seconds, and fills a worker that has come free. */
const SLOW_FILES = [
  "scenarios/stopping",
  "scenarios/takeover",
  "scenarios/size",
  "simulation/simulation",
  "scenarios/redis-failures",
  "scenarios/own-troubles",
  "scenarios/campaign",
  "compare/compare",
  "scenarios/edge",
  "scenarios/redis-access",
  "scenarios/nginx",
  "scenarios/strays",
];

/** Vitest's own order needs the durations of an earlier run, which a fresh checkout does not have. */
class SlowFilesFirst extends BaseSequencer {
  override async sort(files) {
    const rank = ({ moduleId }) => {
      const index = SLOW_FILES.findIndex((name) => moduleId.endsWith(`/${name}.test.ts`));
      return index < 0 ? SLOW_FILES.length : index;
    };
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: "test/support/programs.js",
    // Tests wait on events, so a limit only ends one that hangs. It is no measure of speed.
    testTimeout: 90_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 45_000, interval: 20 } },
    // Most of the time goes to waiting on other processes and on timers, so there are more workers than cores.
    maxWorkers: 6,
    // Loading the gateway and the SDKs takes longer than most files' tests, so a worker loads them once.
    // A test must therefore undo what it does to a module or a global, and cannot use `vi.mock`.
    isolate: false,
    restoreMocks: true,
    sequence: { sequencer: SlowFilesFirst },
    env: { no_proxy: "*" },
  },
});
