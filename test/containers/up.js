// A real node to work on by hand: `npm run build && node test/containers/up.js [--ipv6] [--project]`.
// It has Reckon's image, or with --project that of a new project.
import { join } from "node:path";
import { createViteServer } from "vitest/node";

const loader = await createViteServer({ configFile: false, server: { middlewareMode: true, ws: false, watch: null } });
await loader.ssrLoadModule(join(import.meta.dirname, "support/by-hand.ts"));
process.exit();
