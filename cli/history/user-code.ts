// What the commands share that run a configuration's code on the record.
import { Console } from "node:console";
import type { Plan } from "../../libs/core/controller/plan.js";
import { UsageError } from "../../libs/platform/usage-error.js";

export function plansNamed(
  plans: readonly Plan[],
  names: readonly string[] | undefined,
  file: string,
): readonly Plan[] {
  const unknown = names?.find((name) => plans.every((plan) => plan.name !== name));
  if (unknown !== undefined)
    throw new UsageError(
      `${file} has no controller "${unknown}". It has: ${plans.map(({ name }) => name).join(", ")}.`,
    );
  return plans.filter(({ name }) => names?.includes(name) !== false);
}

/** Keeps the code from deciding the exit status, and from printing into the report. */
export async function containing<T>(work: () => Promise<T>): Promise<T> {
  const [exit, output] = [process.exit.bind(process), globalThis.console];
  // A run that the record cannot answer is cut off, and the promises that it leaves behind may reject.
  process.on("unhandledRejection", () => undefined);
  process.exit = (): never => {
    throw new Error("The code calls process.exit, which would end its worker.");
  };
  globalThis.console = new Console(process.stderr);
  try {
    return await work();
  } finally {
    [process.exit, globalThis.console] = [exit, output];
  }
}
