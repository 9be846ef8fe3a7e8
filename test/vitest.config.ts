import { defineConfig } from "vitest/config";
import { BaseSequencer } from "vitest/node";

/** These measure their own process's memory or timers, which an earlier file's leftovers would blur. */
const ISOLATED = ["test/store/memory.test.ts", "test/scenarios/resuming.test.ts"];

/** Roughly the slowest first. The other files are short, and fill the workers that come free. */
const SLOW_FILES = [
  // An isolated file that started later would end a worker that has its modules loaded.
  "scenarios/resuming",
  "store/memory",
  "scenarios/stopping",
  "scenarios/takeover",
  "scenarios/size",
  "simulation/simulation",
  "core/cuts",
  "scenarios/redis-failures",
  "scenarios/own-troubles",
  "scenarios/campaign",
  "compare/compare",
  "scenarios/edge",
  "scenarios/redis-access",
  "scenarios/nginx",
  "scenarios/strays",
  "scenarios/retention",
  "store/fixtures",
  "store/model-fixtures",
  "scenarios/conversation-model",
  "scenarios/background",
  "scenarios/claude-breaks",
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

const COMMON = {
  // Tests wait on events, so a limit only ends one that hangs. It is no measure of speed.
  testTimeout: 90_000,
  hookTimeout: 60_000,
  expect: { poll: { timeout: 45_000, interval: 20 } },
  restoreMocks: true,
  env: { no_proxy: "*" },
};

export default defineConfig({
  test: {
    globalSetup: "test/support/programs.js",
    // Much of the time goes to waiting on other processes and on timers, so there are more workers than cores.
    maxWorkers: 6,
    sequence: { sequencer: SlowFilesFirst },
    projects: [
      // Loading the gateway and the SDKs takes longer than most files' tests, so a worker loads them once.
      // A test must therefore undo what it does to a module or a global, and cannot use `vi.mock`.
      {
        test: {
          ...COMMON,
          name: "shared",
          include: ["test/**/*.test.ts"],
          exclude: ISOLATED,
          isolate: false,
        },
      },
      { test: { ...COMMON, name: "isolated", include: ISOLATED } },
    ],
  },
});
