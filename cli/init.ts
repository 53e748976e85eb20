import type { Command } from "commander";

async function run(folder: string, flags: { readonly package?: string; readonly json?: boolean }): Promise<void> {
  const { scaffold } = await import("../libs/tooling/scaffold/scaffold.js");
  const { printable } = await import("../libs/runtime/host/logger.js");
  const { shellWord } = await import("../libs/tooling/stack/terminal.js");
  const made = scaffold(folder, flags.package);
  if (flags.json) return console.log(JSON.stringify(made));
  const lines = [
    `Made a project in ${made.folder}, with kube-reckon from ${made.dependency}.`,
    ...(made.dependency.startsWith("git+file:")
      ? ["An image builder cannot reach that path. For the Dockerfile, use --package with a tarball."]
      : []),
    "",
    ...(made.folder === process.cwd() ? [] : [`  cd ${shellWord(folder)}`]),
    "  npm install",
    "  npm test       # the controller, with no servers",
    "  npm run dev    # on a local cluster, with the console; reloads on save",
  ];
  console.log(printable(lines.join("\n")));
}

export function addInitCommand(program: Command): void {
  program
    .command("init")
    .description("make a small working project: kind, controller, test, configuration and Dockerfile")
    .argument("<dir>", "the folder to make it in; no file is overwritten")
    .option("--package <spec>", "a tarball, git URL or version of kube-reckon (default: where this copy came from)")
    .option("--json", "print JSON")
    .action(run);
}
