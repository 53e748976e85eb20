// The fields of a kubeconfig's cluster and user. As in kubectl, only the entries that are used get checked.
import { resolve } from "node:path";
import { z } from "zod";

/** Go writes `null` for an empty list, and takes an empty text for none. */
const optional = <Schema extends z.ZodType>(schema: Schema): z.ZodOptional<z.ZodType<z.output<Schema> | undefined>> =>
  z.preprocess((value) => (value === null || value === "" ? undefined : value), schema.optional()).optional();

const word = z.union([z.string(), z.number(), z.boolean()], "expected a text").transform(String);
const text = optional(word);
/** kubectl reads YAML 1.1, which has more words for true. */
const flag = optional(word.transform((value) => /^(true|yes|y|on)$/i.test(value)));

const clusterFields = z.object({
  server: z.string("it has no server").min(1, "it has no server"),
  "certificate-authority": text,
  "certificate-authority-data": text,
  "insecure-skip-tls-verify": flag,
  "tls-server-name": text,
  "proxy-url": text,
  "disable-compression": flag,
  extensions: optional(z.array(z.object({ name: text, extension: z.unknown().optional() }))),
});

const execFields = z.object({
  apiVersion: text,
  command: z.string("the plugin has no command").min(1, "the plugin has no command"),
  args: optional(z.array(word.nullable())),
  env: optional(z.array(z.object({ name: word, value: text }))),
  installHint: text,
  provideClusterInfo: flag,
  interactiveMode: optional(z.enum(["Never", "IfAvailable", "Always"])),
});

const userFields = z
  .object({
    token: text,
    tokenFile: text,
    "token-file": text,
    username: text,
    password: text,
    "client-certificate": text,
    "client-certificate-data": text,
    "client-key": text,
    "client-key-data": text,
    as: text,
    "as-uid": text,
    "as-groups": optional(z.array(word)),
    "as-user-extra": optional(z.record(z.string(), optional(z.array(word)))),
    exec: optional(execFields),
    "auth-provider": optional(z.object({ name: text, config: optional(z.record(z.string(), z.unknown())) })),
  })
  // Without this check, someone who meant to have a group's rights would have all of their own.
  .refine(
    (user) => user.as || !(user["as-uid"] || user["as-groups"]?.length || Object.keys(user["as-user-extra"] ?? {})[0]),
    "each of as-uid, as-groups and as-user-extra needs `as`, the user to act as",
  );

export type ClusterEntry = z.output<typeof clusterFields>;
export type UserEntry = z.output<typeof userFields>;
export type ExecEntry = z.output<typeof execFields>;

/** Throws `RangeError`, which quotes no value. */
function checked<Schema extends z.ZodType>(schema: Schema, fields: unknown): z.output<Schema> {
  const result = schema.safeParse(fields ?? {});
  if (result.success) return result.data;
  throw new RangeError(
    result.error.issues
      .map(({ path, message }) => (path.length ? `${path.join(".")}: ${message}` : message))
      .join("; "),
  );
}

/** Its paths are made absolute. `folder` is that of the file which holds the entry. */
export function clusterEntry(fields: unknown, folder: string): ClusterEntry {
  const cluster = checked(clusterFields, fields);
  const file = cluster["certificate-authority"];
  return { ...cluster, "certificate-authority": file && resolve(folder, file) };
}

export function userEntry(fields: unknown, folder: string): UserEntry {
  const { exec, ...user } = checked(userFields, fields);
  const beside = (file: string | undefined): string | undefined => file && resolve(folder, file);
  return {
    ...user,
    tokenFile: beside(user.tokenFile ?? user["token-file"]),
    "client-certificate": beside(user["client-certificate"]),
    "client-key": beside(user["client-key"]),
    // A bare name is looked up in PATH.
    exec: exec && /[/\\]/.test(exec.command) ? { ...exec, command: resolve(folder, exec.command) } : exec,
  };
}
