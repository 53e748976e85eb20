import { defineConfig } from "vitest/config";

// Apart from `npm test`, because it needs root and a container engine, and builds images.
export default defineConfig({
  test: {
    include: ["test/containers/*.test.ts"],
    globalSetup: ["test/support/global-setup.ts"],
    // Each file starts a cluster of its own, and some measure waits.
    fileParallelism: false,
    reporters: ["verbose"],
    testTimeout: 420_000,
    hookTimeout: 1_800_000,
    expect: { poll: { timeout: 120_000, interval: 250 } },
  },
});
