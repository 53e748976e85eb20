import { defineConfig } from "vitest/config";

// Apart from `npm test`, because it installs from the npm registry and from conda-forge.
export default defineConfig({
  test: {
    include: ["test/package/*.test.ts"],
    globalSetup: ["test/support/global-setup.ts"],
    reporters: ["verbose"],
    testTimeout: 900_000,
    hookTimeout: 900_000,
    expect: { poll: { timeout: 120_000, interval: 100 } },
  },
});
