import { z } from "zod";
import type { Machine, MachineSet } from "./kinds.js";
import { VM_SIZES } from "./vm-sizes.js";

const ROLE_LABEL = "machine.openshift.io/cluster-api-machine-role";
const EXPECTED_MASTERS = 3;
const SMALLEST_WORKER_DISK_GB = 128;

const orElse = <Schema extends z.ZodType>(empty: unknown, schema: Schema): z.ZodType<z.output<Schema>> =>
  z.preprocess((value) => value ?? empty, schema);
const text = orElse("", z.string());

/** The order of the fields counts: it decides which wrong one is reported, and how an image is printed. */
const providerSpec = z.object({
  vmSize: text,
  osDisk: orElse({}, z.object({ diskSizeGB: orElse(0, z.int32()) })),
  image: orElse({}, z.object({ publisher: text, offer: text, sku: text, version: text, resourceID: text, type: text })),
  managedIdentity: text,
});

function roleOf({ metadata }: Machine): "master" | "worker" | undefined {
  const label = metadata.labels?.[ROLE_LABEL];
  if (label === undefined) return undefined;
  return label === "master" ? "master" : "worker";
}

function problemsOf(machine: Machine, developmentMode: boolean): string[] {
  const role = roleOf(machine);
  if (!role) return ["cluster-api-machine-role label not found"];
  const value = machine.spec?.providerSpec?.value;
  if (value === undefined || value === null) return ["provider spec missing"];
  const { data, error } = providerSpec.safeParse(value);
  if (error) return [`failed to read provider spec: invalid ${error.issues[0]?.path.join(".") || "value"}`];

  const { vmSize, osDisk, image, managedIdentity } = data;
  const sizes = VM_SIZES[role === "worker" && developmentMode ? "developmentWorker" : role];
  return [
    !sizes.has(vmSize) && `invalid VM size '${vmSize}'`,
    role === "worker" && osDisk.diskSizeGB < SMALLEST_WORKER_DISK_GB && `invalid disk size '${osDisk.diskSizeGB}'`,
    (image.publisher !== "azureopenshift" || image.offer !== "aro4") &&
      `invalid image '{${Object.values(image).join(" ")}}'`,
    managedIdentity !== "" && `invalid managedIdentity '${managedIdentity}'`,
  ].filter((line) => line !== false);
}

/** The lines of each Machine, in the order given, and then those about their numbers. */
export function problemLines(
  machines: readonly Machine[],
  machineSets: readonly MachineSet[],
  developmentMode: boolean,
): string[] {
  const lines = machines.flatMap((machine) =>
    problemsOf(machine, developmentMode).map((problem) => `machine ${machine.metadata.name}: ${problem}`),
  );
  const expected = {
    master: EXPECTED_MASTERS,
    worker: machineSets.reduce((sum, { spec }) => sum + (spec?.replicas ?? 0), 0),
  };
  for (const [role, count] of Object.entries(expected)) {
    const actual = machines.filter((machine) => roleOf(machine) === role).length;
    if (actual !== count) lines.push(`invalid number of ${role} machines ${actual}, expected ${count}`);
  }
  return lines;
}
