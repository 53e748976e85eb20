import type { Command } from "commander";

async function run(files: string[], flags: { readonly out: string; readonly json?: boolean }): Promise<void> {
  const { importCrds } = await import("../libs/tooling/import/import.js");
  const { printable } = await import("../libs/runtime/host/logger.js");
  const result = importCrds(files, flags.out);
  if (flags.json) return console.log(JSON.stringify(result));
  for (const { file, reason } of result.skipped) console.error(printable(`Skipped: ${file}: ${reason}.`));
  for (const module of result.modules)
    console.log(printable(`${module.path}: ${module.export} (${module.apiVersion})`));
}

export function addImportCommand(program: Command): void {
  program
    .command("import")
    .description("turn CRDs into typed kinds, one TypeScript module for each")
    .argument("<file...>", "YAML or JSON files that hold CRDs")
    .requiredOption("--out <dir>", "the folder for the modules; only generated ones are overwritten")
    .option("--json", "print JSON")
    .action(run);
}
