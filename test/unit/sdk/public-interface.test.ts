import { readFileSync } from "node:fs";
import { relative, resolve } from "node:path";
import ts from "typescript";
import { expect, test } from "vitest";
import { expectReported } from "../../interface/report.js";

const root = resolve(import.meta.dirname, "../../..");
const ENTRY_POINTS = { "kube-reckon": "libs/sdk/index.ts", "kube-reckon/testing": "libs/testing/index.ts" };
const EXAMPLE = "examples/website/website.ts";
const EFFECTS = "test/fixtures/effect-types.ts";

const { config } = ts.readConfigFile(resolve(root, "tsconfig.json"), ts.sys.readFile);
const { options } = ts.parseJsonConfigFileContent(config, ts.sys, root);
const files = [...Object.values(ENTRY_POINTS), EXAMPLE, EFFECTS].map((file) => resolve(root, file));
const program = ts.createProgram(files, { ...options, removeComments: true });
const checker = program.getTypeChecker();
const printer = ts.createPrinter({ removeComments: true });

const walk = (node, visit) => (visit(node), node.forEachChild((child) => void walk(child, visit)));
const resolved = (symbol) => (symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol);
const exportsOf = (file) =>
  checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(resolve(root, file))));
const OURS = ["libs/sdk/", "libs/testing/", "libs/tooling/stack/test-stack.ts", "libs/cluster/memory/object-store.ts"];
const isOurs = (node) => OURS.some((path) => relative(root, node.getSourceFile().fileName).startsWith(path));
const isType = (node) => ts.isInterfaceDeclaration(node) || ts.isTypeAliasDeclaration(node);

/** The declaration of an export, and of every type of ours that it names: those are promises too. */
function describe(symbol, found) {
  for (const node of symbol.declarations) {
    if (!isOurs(node) || found.has(node)) continue;
    const type = checker.getTypeOfSymbol(symbol);
    if (isType(node) || ts.isClassDeclaration(node)) {
      const text = printer.printNode(ts.EmitHint.Unspecified, node, node.getSourceFile()).replace(/^export /, "");
      found.set(node, isType(node) ? text : text.slice(0, text.indexOf(" {")));
    } else found.set(node, `${symbol.name}: ${checker.typeToString(type, undefined, ts.TypeFormatFlags.NoTruncation)}`);
    const parts = ts.isFunctionDeclaration(node)
      ? [...(node.typeParameters ?? []), ...node.parameters, node.type]
      : [node];
    for (const part of parts) {
      walk(part, (child) => {
        const named = ts.isIdentifier(child) && checker.getSymbolAtLocation(child);
        if (named && resolved(named).declarations?.some(isType)) describe(resolved(named), found);
      });
    }
  }
}

test("the exported names and types change only on purpose", async () => {
  const found = new Map();
  const sections = Object.entries(ENTRY_POINTS).map(([name, file]) => {
    const exported = exportsOf(file);
    const known = found.size;
    for (const symbol of exported) describe(resolved(symbol), found);
    const declarations = [...new Set([...found.values()].slice(known))].sort();
    return [
      `# ${name}`,
      exported
        .map((symbol) => symbol.name)
        .sort()
        .join("\n"),
      ...declarations,
    ].join("\n\n");
  });
  await expect(`${sections.join("\n\n")}\n`).toMatchFileSnapshot("public-interface.txt");
});

const isInRepository = (node) => !node.getSourceFile().fileName.includes("/node_modules/");
const membersOf = (type) =>
  checker
    .getPropertiesOfType(type.getNonNullableType())
    .filter(({ name, declarations }) => !name.startsWith("_") && declarations?.some(isInRepository));

/** `f(2)` is the second argument of `f`, and `f(2).owner` one of its keys. */
const argumentsOf = (name, type) =>
  type
    .getNonNullableType()
    .getCallSignatures()
    .flatMap(({ parameters }) =>
      parameters.flatMap((parameter, at) => {
        const keys = membersOf(checker.getTypeOfSymbol(parameter)).map((key) => `.${key.name}`);
        return ["", ...keys].map((key) => `${name}(${at + 1})${key}`);
      }),
    );

function itemsOf(exported) {
  const symbol = resolved(exported);
  const typeOnly = exported.declarations.some(ts.isTypeOnlyImportOrExportDeclaration);
  const meanings = {
    value: symbol.flags & ts.SymbolFlags.Value && !typeOnly && checker.getTypeOfSymbol(symbol),
    type: symbol.flags & ts.SymbolFlags.Type && checker.getDeclaredTypeOfSymbol(symbol),
  };
  return Object.entries(meanings).flatMap(([meaning, type]) => {
    if (!type) return [];
    const name = `${meaning} ${exported.name}`;
    const members = membersOf(type).map((member) => [`${name}.${member.name}`, checker.getTypeOfSymbol(member)]);
    return [[name, type], ...members].flatMap(([item, itsType]) => [item, ...argumentsOf(item, itsType)]);
  });
}

test("no export, and no member or argument of one, leaves", () => {
  const manifest = JSON.parse(readFileSync(resolve(root, "package.json"), "utf8"));
  const items = Object.entries(manifest.exports).flatMap(([path, { default: built }]) => {
    const name = manifest.name + path.slice(1);
    const exported = built ? exportsOf(built.replace(/^\.\/dist\/(.*)\.js$/, "$1.ts")) : [];
    return [name, ...exported.flatMap(itemsOf).map((item) => `${name} ${item}`)];
  });
  expectReported("export", items);
});

test("the website example compiles, with site.spec.html typed as a string", () => {
  const source = program.getSourceFile(resolve(root, EXAMPLE));
  const types = [];
  walk(source, (node) => {
    if (ts.isPropertyAccessExpression(node) && node.getText() === "site.spec.html") {
      types.push(checker.typeToString(checker.getTypeAtLocation(node)));
    }
  });
  expect(types).toEqual(["string"]);
  expect(program.getSemanticDiagnostics(source).map(({ messageText }) => messageText)).toEqual([]);
});

test("the type of an effect's result is what is left of it after JSON", () => {
  const problems = program.getSemanticDiagnostics(program.getSourceFile(resolve(root, EFFECTS)));
  expect(problems.map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, "\n"))).toEqual([]);
});
