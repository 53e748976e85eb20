// Runs another build's `reckon` command in place of this build's: node other-main.js OTHER_MAIN OWN_MAIN ARGUMENTS...
import { pathToFileURL } from "node:url";

const [, main = ""] = process.argv.splice(1, 3, process.argv[2] ?? "");
await import(pathToFileURL(main).href);
