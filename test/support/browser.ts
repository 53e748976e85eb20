import { existsSync } from "node:fs";
import { chromium } from "playwright-core";
import { locate, searchPath } from "../../libs/tooling/stack/programs/source.js";

const NAMES = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];
const ON_MACOS = ["Chromium", "Google Chrome"].map((name) => `/Applications/${name}.app/Contents/MacOS/${name}`);
const OFFLINE = ["gpu", "quic", "background-networking", "component-update", "sync"].map((what) => `--disable-${what}`);

export const CHROMIUM =
  process.env.RECKON_CHROMIUM ||
  NAMES.map((name) => locate(name, searchPath(process.env))).find(Boolean) ||
  ON_MACOS.find((path) => existsSync(path));

export const NO_CHROMIUM =
  "The console's browser tests did not run: there is no Chromium or Chrome on PATH. " +
  "Install one (apt-get install chromium), or set RECKON_CHROMIUM to its path.";

export function launchBrowser() {
  return chromium.launch({ executablePath: CHROMIUM, args: [...OFFLINE, "--no-first-run"] });
}
