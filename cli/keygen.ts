import type { Command } from "commander";
import { generateKey } from "../libs/bus/keyring.js";

export function addKeygenCommand(program: Command): void {
  program
    .command("keygen")
    .description("print a new key for encrypting Secrets on the bus")
    .option("--json", "print JSON")
    .action(({ json }: { json?: boolean }) =>
      console.log(json ? JSON.stringify({ key: generateKey() }) : generateKey()),
    );
}
