// The fixtures assert with expectTypeOf and @ts-expect-error, so each passes by compiling.
import { resolve } from "node:path";
import ts from "typescript";
import { expect, test } from "vitest";

const root = resolve(import.meta.dirname, "../../..");
const FIXTURES = ["database.ts", "kind-types.ts", "context-types.ts", "released-types.ts"];
const pathOf = (name) => resolve(root, "test/fixtures", name);

const { config } = ts.readConfigFile(resolve(root, "tsconfig.json"), ts.sys.readFile);
const program = ts.createProgram(FIXTURES.map(pathOf), ts.parseJsonConfigFileContent(config, ts.sys, root).options);

test.each(FIXTURES)("%s compiles", (name) => {
  const source = program.getSourceFile(pathOf(name));
  const problems = program.getSemanticDiagnostics(source).map(({ start, messageText }) => {
    const { line } = source.getLineAndCharacterOfPosition(start);
    return `${line + 1}: ${ts.flattenDiagnosticMessageText(messageText, "\n")}`;
  });
  expect(problems).toEqual([]);
});
