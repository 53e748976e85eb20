// Holds the code to test/interface/report.txt. Exports are in sdk/public-interface.test.ts. Routes and metrics need
// running services, and are in the integration test of the same name.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import ts from "typescript";
import { expect, test } from "vitest";
import { z } from "zod";
import { createProgram } from "../../cli/program.js";
import { BUILT_INS } from "../../libs/runtime/config/built-ins.js";
import { configSchema } from "../../libs/runtime/config/schema.js";
import { expectReported, KINDS, nodesInSources, reportLines, ROOT } from "../interface/report.js";

const manifest = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));

test("the report has each item once, and none of a kind that no test checks", () => {
  const lines = reportLines();
  expect(lines.filter((line, at) => lines.indexOf(line) !== at || !KINDS.includes(line.split(" ")[0]))).toEqual([]);
});

/** The program and each command under it, by every name that calls it. */
const commandsOf = (command, path) => [
  [path, command],
  ...command.commands.flatMap((sub) =>
    [sub.name(), ...sub.aliases()].flatMap((name) => commandsOf(sub, `${path} ${name}`)),
  ),
];
const commands = Object.keys(manifest.bin).flatMap((bin) => commandsOf(createProgram(), bin));

// Each shortest way to call a command is an item, so one leaves when an argument or a flag becomes required.
test("no command, and no way to give its arguments, leaves", () => {
  const forms = commands.flatMap(([path, { registeredArguments: all, options }]) => {
    const names = all.map((one) => `<${one.name()}${one.variadic ? "..." : ""}>`);
    const mandatory = options.filter((option) => option.mandatory).map(({ long }) => long);
    return Array.from({ length: all.length + 1 }, (_, count) =>
      all[count]?.required ? [] : [[path, ...names.slice(0, count), ...mandatory].join(" ")],
    ).flat();
  });
  expectReported("command", forms);
});

test("no flag, and no choice for one, leaves", () => {
  const flags = commands.flatMap(([path, { options }]) =>
    options.flatMap(({ short, long, required, optional, argChoices = ["<value>"] }) => {
      const values = [...(required ? [] : [""]), ...(required || optional ? argChoices : [])];
      return [short, long].flatMap((name) => (name ? values.map((value) => `${path} ${name} ${value}`.trim()) : []));
    }),
  );
  expectReported("flag", flags);
});

test("no environment variable leaves", () => {
  const isEnv = (node) => node !== undefined && /(^|\.)env$/.test(node.getText());
  function nameReadBy(node) {
    if (ts.isPropertyAccessExpression(node) && isEnv(node.expression)) return node.name.text;
    if (ts.isElementAccessExpression(node) && isEnv(node.expression)) return node.argumentExpression.text;
    if (ts.isBindingElement(node) && isEnv(node.parent.parent.initializer))
      return (node.propertyName ?? node.name).text;
    // A flag's `.env("NAME")`, or a helper that takes the name of one of our own variables.
    const name = ts.isCallExpression(node) && node.arguments.find(ts.isStringLiteral)?.text;
    return name && (isEnv(node.expression) || /^(NATS|RECKON)_/.test(name)) ? name : undefined;
  }
  const names = nodesInSources(/\benv\b/).map(nameReadBy);
  expectReported(
    "variable",
    names.filter((name) => /^[A-Z][A-Z0-9_]+$/.test(name ?? "")),
  );
});

test("no key of the configuration, no built-in and no setting of one leaves", async () => {
  function keysOf(schema, path) {
    const { properties = {}, items, additionalProperties: rest, anyOf = [], oneOf = [], allOf = [] } = schema;
    return [
      ...(schema.enum ?? []).map((value) => `${path} = ${value}`),
      ...[...anyOf, ...oneOf, ...allOf].flatMap((one) => keysOf(one, path)),
      ...(items ? keysOf(items, `${path}[]`) : []),
      ...(rest ? keysOf(rest, `${path}.*`) : []),
      ...Object.entries(properties).flatMap(([name, one]) => {
        const key = path ? `${path}.${name}` : name;
        return [key, ...keysOf(one, key)];
      }),
    ];
  }
  const keysIn = (schema, io, path) => keysOf(z.toJSONSchema(schema, { io, unrepresentable: "any" }), path);
  // The file's sections are preprocessed, which hides their keys on the input side.
  const keys = keysIn(configSchema, "output", "");
  for (const name of BUILT_INS) {
    const { settings } = (await import(`../../libs/controllers/${name}/index.ts`)).default;
    const entry = `controllers[use=${name}]`;
    keys.push(entry, ...(settings ? keysIn(settings, "input", `${entry}.settings`) : []));
  }
  expectReported("config", keys);
});
