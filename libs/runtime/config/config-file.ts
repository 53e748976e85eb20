import { dirname, resolve } from "node:path";
import { isNode, LineCounter, parseAllDocuments } from "yaml";
import { formatPath, problemsIn, type Problem } from "../../core/controller/issues.js";
import { readTextFile } from "../../platform/text-file.js";
import { UsageError } from "../../platform/usage-error.js";
import { configSchema, type ConfigValues } from "./schema.js";

export interface ConfigFile {
  readonly values: ConfigValues;
  /** What relative paths in it start from. */
  readonly folder: string;
  /** An error that gives the file, line and key of each problem. */
  errorFor(problems: readonly Problem[]): UsageError;
}

/** Reads and checks the file, and loads no controller. */
export function readConfigFile(path: string): ConfigFile {
  const text = readTextFile(path, "Give the configuration file with --config.");
  const lineCounter = new LineCounter();
  const all = parseAllDocuments(text, { lineCounter, prettyErrors: false, merge: true });
  const lineAt = (offset: number | undefined): string =>
    offset === undefined ? "" : `:${lineCounter.linePos(offset).line}`;

  const [syntax] = all.flatMap(({ errors }) => errors);
  if (syntax) throw new UsageError(`${path}${lineAt(syntax.pos[0])}: ${syntax.message}. Correct the YAML there.`);
  const [document, extra] = all.filter(({ contents }) => contents?.range[0] !== contents?.range[1]);
  if (extra) throw new UsageError(`${path}${lineAt(extra.range[0])}: a second YAML document. Keep everything in one.`);

  const lineOf = (keys: readonly PropertyKey[]): string => {
    const node: unknown = document?.getIn(keys, true);
    return isNode(node) ? lineAt(node.range?.[0]) : keys.length > 0 ? lineOf(keys.slice(0, -1)) : "";
  };
  const errorFor = (problems: readonly Problem[]): UsageError =>
    new UsageError(
      problems
        .map(({ path: keys, message }) => [path + lineOf(keys), formatPath(keys), message].filter(Boolean).join(": "))
        .join("\n"),
    );

  let given: unknown;
  try {
    given = document?.toJS() ?? {};
  } catch (error) {
    throw errorFor([{ path: [], message: `${(error as Error).message}. Correct the YAML aliases.` }]);
  }
  const { data, error } = configSchema.safeParse(given);
  if (error) throw errorFor(problemsIn(error, configSchema));
  return { values: data, folder: dirname(resolve(path)), errorFor };
}
