import { z } from "zod";

const image = z.string().optional();
/** Both end up in labels, where the API server would refuse anything else on every write. */
const labelValue = z
  .string()
  .regex(
    /^[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$/,
    "must be a label value: 1 to 63 letters, digits, dashes, dots and underscores, with a letter or digit at each end",
  );

export const settings = z.strictObject({
  registryVersion: labelValue,
  operatorName: labelValue,
  images: z.strictObject({ mem: image, sql: image, kafkasql: image }).default({}),
  imagePullPolicy: z.string().optional(),
});
export type Settings = z.output<typeof settings>;

export function pullPolicyOf({ imagePullPolicy }: Settings): string | undefined {
  return ["Always", "IfNotPresent", "Never"].find((policy) => policy === imagePullPolicy);
}
