import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: "test/support/programs.js",
    // Tests wait on events, so a limit only ends one that hangs. It is no measure of speed.
    testTimeout: 90_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 45_000, interval: 20 } },
    // Most of the time goes to waiting on other processes.
    maxWorkers: 3,
    env: { no_proxy: "*" },
  },
});
