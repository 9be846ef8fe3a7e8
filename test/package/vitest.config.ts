import { defineConfig } from "vitest/config";

/** Apart from `npm test`, because packing rebuilds `dist/`, and the examples need their own fixed ports. */
export default defineConfig({
  test: { include: ["test/package/*.check.ts"], testTimeout: 240_000, hookTimeout: 120_000 },
});
