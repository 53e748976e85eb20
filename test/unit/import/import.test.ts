import * as fs from "node:fs";
import { join, resolve } from "node:path";
import { defineController } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import ts from "typescript";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { parse } from "yaml";
import { createProgram } from "../../../cli/program.js";
import { UsageError } from "../../../libs/platform/usage-error.js";
import { importCrds } from "../../../libs/tooling/import/import.js";

const ROOT = resolve(import.meta.dirname, "../../..");
const GADGETS = join(ROOT, "test/fixtures/import/gadgets.yaml");
const TEXT = fs.readFileSync(GADGETS, "utf8");

// The folder lies in the repository, so that the modules in it find their imports.
let folder, out;
beforeEach(() => {
  fs.mkdirSync(join(ROOT, ".cache"), { recursive: true });
  folder = fs.mkdtempSync(join(ROOT, ".cache/import-"));
  out = join(folder, "kinds");
  return () => fs.rmSync(folder, { recursive: true });
});

function file(contents, name = "input.yaml") {
  fs.writeFileSync(join(folder, name), contents.kind ? JSON.stringify(contents) : contents);
  return join(folder, name);
}
const written = () => fs.readdirSync(out).sort();
const source = (name) => fs.readFileSync(join(out, name), "utf8");
const list = (...items) => ({ apiVersion: "v1", kind: "List", items });

function crd({ kind = "Thing", plural = "things", group = "example.com", schema = { type: "object" }, ...rest } = {}) {
  const versions = [{ name: "v1", served: true, storage: true, schema: { openAPIV3Schema: schema } }];
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${group}` },
    spec: { group, scope: "Cluster", names: { kind, plural }, versions, ...rest },
  };
}
const withSpec = (spec) => ({ type: "object", properties: { spec } });

async function load(input, module) {
  importCrds([input], out);
  return import(join(out, module));
}

/** What a controller gets of the object besides its type and metadata, or why it gets nothing. */
async function read(kind, fields) {
  let seen;
  const controller = defineController({ name: "reader", for: kind, reconcile: (object) => void (seen = object) });
  const object = { apiVersion: kind.apiVersion, kind: kind.kind, metadata: { name: "a" }, ...fields };
  const [{ error }] = await testController(controller, { objects: [object] }).settle();
  const { apiVersion, kind: _, metadata, ...rest } = seen ?? {};
  return error ?? rest;
}

describe("a generated kind", () => {
  test("is external, and is the stored version, or else a served one", async () => {
    const versions = [
      { name: "v1", served: false, storage: true },
      { name: "v2", served: true, storage: false },
    ];
    const { Gadget } = await load(GADGETS, "gadgets.ts");
    const { Thing } = await load(file(crd({ versions })), "things.ts");
    expect(Gadget).toMatchObject({ apiVersion: "example.com/v1", namespaced: true, statusSubresource: true });
    expect(Thing).toMatchObject({ apiVersion: "example.com/v2", namespaced: false, statusSubresource: false });
    expect([Gadget.external, Thing.external]).toEqual([true, true]);
  });

  test("reads an object as it is: nothing is added, dropped or held to a limit", async () => {
    const { Gadget } = await load(GADGETS, "gadgets.ts");
    const spec = {
      size: "small",
      name: "Longer than the pattern allows",
      level: 2,
      quote: '"); throw 1; ("',
      note: null,
      port: "http",
      anything: [1, { a: null }],
      values: { known: true, other: { deep: 1 } },
      resource: { apiVersion: "v1", kind: "Pod", metadata: { name: "a" }, spec: {} },
      grid: [[1.5, null]],
      ports: [{ port: 2 ** 60, fromNewerCrd: true }],
      odd: { default: "a", "tls.crt": "b", "1st": "c", 'a"b': "d" },
    };
    const fields = { spec, status: { phase: "Up", fromNewerCrd: 1 }, data: { a: "b" } };
    expect(await read(Gadget, fields)).toEqual(fields);
    expect(Gadget.spec.parse({ size: "large", odd: { constructor: "a" } }).odd.constructor).toBe("a");
  });

  test("refuses an object that does not have its type", async () => {
    const { Gadget } = await load(GADGETS, "gadgets.ts");
    expect(await read(Gadget, { spec: {} })).toContain("spec.size");
    expect(await read(Gadget, { spec: { size: "huge" } })).toContain("spec.size");
    expect(await read(Gadget, { spec: { size: "small", port: true } })).toContain("spec.port");
  });

  test("may lack a spec that its CRD does not require", async () => {
    const schema = withSpec({ type: "object", required: ["a"], properties: { a: { type: "string" } } });
    const { Thing } = await load(file(crd({ schema })), "things.ts");
    expect(await read(Thing, {})).toEqual({});
  });

  test("merges its lists by their keys, a defaulted key too", async () => {
    const { Gadget } = await load(GADGETS, "gadgets.ts");
    const kit = testController(defineController({ name: "idle", for: Gadget, reconcile() {} }));
    const gadget = { apiVersion: "example.com/v1", kind: "Gadget", metadata: { name: "a" } };
    const apply = (fieldManager, ...ports) =>
      kit.apply({ ...gadget, spec: { size: "small", ports } }, { fieldManager });
    apply("one", { port: 80 }, { port: 81 });
    apply("two", { port: 80, protocol: "TCP", name: "web" });
    const ports = kit.get(Gadget, "a").spec.ports.toSorted((a, b) => a.port - b.port);
    expect(ports).toEqual([{ port: 80, protocol: "TCP", name: "web" }, { port: 81 }]);
  });

  test("compiles under any name, and types its objects, as `schemas` does", async () => {
    const names = { class: "class", Kind: "Kind", Object: "Object", spec: "spec", z: "z", "my-thing": "myThing" };
    const schema = { type: "object", properties: { spec: { type: "string" }, data: { type: "string" } } };
    const odd = Object.keys(names).map((kind, at) => crd({ kind, plural: `odd${at}`, schema }));
    importCrds([GADGETS, file(list(crd(), ...odd))], out);
    for (const [at, [kind, name]] of Object.entries(names).entries()) {
      expect((await import(join(out, `odd${at}.ts`)))[name].kind).toBe(kind);
    }

    fs.copyFileSync(join(ROOT, "test/fixtures/import/use.ts"), join(out, "use.ts"));
    const { config } = ts.readConfigFile(join(ROOT, "tsconfig.json"), ts.sys.readFile);
    const { options } = ts.parseJsonConfigFileContent(config, ts.sys, ROOT);
    const files = [...written().map((name) => join(out, name)), join(ROOT, "test/fixtures/schema-types.ts")];
    const program = ts.createProgram(files, { ...options, noUnusedLocals: true });
    const problems = files
      .map((path) => program.getSourceFile(path))
      .flatMap((one) => [...program.getSyntacticDiagnostics(one), ...program.getSemanticDiagnostics(one)]);
    expect(ts.formatDiagnostics(problems, ts.createCompilerHost(options))).toBe("");
  });

  test("has its descriptions as comments that stay text", () => {
    const description = "Ends */ here\u2028@deprecated, \u001b[2J mail a@example.com";
    importCrds([file(crd({ schema: withSpec({ type: "string", description }) }))], out);
    expect(source("things.ts")).toContain(
      "/**\n * Ends *\\/ here\n * \\@deprecated, \\u001b[2J mail a@example.com\n */\nexport type ThingSpec = string;",
    );
  });
});

describe("the input", () => {
  const { apiVersion, kind, ...bare } = parse(TEXT);
  const namespace = "apiVersion: v1\nkind: Namespace\nmetadata: { name: a }\n";

  test.each([
    ["a BOM and CRLF", `\uFEFF${TEXT.replaceAll("\n", "\r\n")}`],
    ["UTF-16", Buffer.from(`\uFEFF${TEXT}`, "utf16le")],
    ["comments and other documents", `# A bundle\n---\n${namespace}---\n# Source: a\n${TEXT}---\n`],
    ["the CRD twice", `${TEXT}---\n${TEXT}`],
    ["JSON with tabs", JSON.stringify(parse(TEXT), null, "\t")],
    ["a List", list(parse(TEXT))],
    ["the API server's list", { apiVersion, kind: `${kind}List`, items: [bare] }],
    ["over 1 MiB", `${TEXT}${`# ${"-".repeat(1000)}\n`.repeat(1100)}`],
  ])("with %s reads like the clean file", (_, contents) => {
    importCrds([GADGETS], join(folder, "clean"));
    importCrds([file(contents)], out);
    expect(source("gadgets.ts")).toBe(source("../clean/gadgets.ts"));
  });

  const looped = TEXT.replace("phase: { type: string }", "phase: &a { type: array, items: *a }");
  test.each([
    ["broken YAML", "a: [", /input\.yaml: the file is not valid YAML: .* line \d/],
    ["a Helm template", `{{- if .Values.crds }}\n${TEXT}`, /helm template/],
    ["bytes that are no text", Buffer.from([0x61, 0xe9, 0x61]), /Save it as UTF-8/],
    ["an old CRD", { ...crd(), apiVersion: "apiextensions.k8s.io/v1beta1" }, /only apiextensions\.k8s\.io\/v1 is read/],
    ["no scope", crd({ scope: undefined }), /the CRD things\.example\.com: spec\.scope: /],
    ["a path as a plural", crd({ plural: "../things" }), /plural is "\.\.\/things"/],
    ["code as a kind", crd({ kind: "A = 1; //" }), /kind is "A = 1; \/\/"/],
    ["a line break in a group", crd({ group: "a.com\nthrow" }), /apiVersion is "a\.com\\nthrow\/v1"/],
    ["an unknown type", crd({ schema: withSpec({ type: "text" }) }), /schema of v1\.spec: type: /],
    ["a reference", crd({ schema: withSpec({ $ref: "#/a" }) }), /cannot have references/],
    ["a schema that holds itself", looped, /v1\.status\.phase.* is nested over 64 levels/],
    ["another CRD of one name", TEXT.replace("small", "tiny"), /differs from the one in .*gadgets\.yaml/],
  ])("with %s is refused, and nothing is written", (_, contents, message) => {
    const attempt = () => importCrds([GADGETS, file(contents)], out);
    expect(attempt).toThrow(UsageError);
    expect(attempt).toThrow(message);
    expect(fs.existsSync(out)).toBe(false);
  });

  test("must be a file of bounded size, and hold some CRD that is served", () => {
    const large = file("", "large.yaml");
    fs.truncateSync(large, 33 * 2 ** 20);
    expect(() => importCrds([large], out)).toThrow("over the limit of 32 MiB");
    expect(() => importCrds([join(folder, "none.yaml")], out)).toThrow("none.yaml: no such file");
    expect(() => importCrds([folder], out)).toThrow("it is a folder");
    expect(() => importCrds([file("")], out)).toThrow("input.yaml: it holds no CRD");
    expect(() => importCrds([file(crd({ versions: [] }))], out)).toThrow("serves no version");
  });
});

describe("the output", () => {
  test("replaces a generated module, even with other line ends, and no other file", () => {
    importCrds([file(crd())], out);
    file(source("things.ts").replaceAll("\n", "\r\n"), "kinds/things.ts");
    importCrds([file(crd({ scope: "Namespaced" }))], out);
    expect(source("things.ts")).toContain("namespaced: true");

    file("// Mine.\n", "kinds/things.ts");
    expect(() => importCrds([GADGETS, file(crd())], out)).toThrow("things.ts exists, and was not generated");
    expect([written(), source("things.ts")]).toEqual([["things.ts"], "// Mine.\n"]);
    expect(() => importCrds([GADGETS], file(""))).toThrow("is not a folder");
  });

  test("has the group in a file's name where plurals clash, and no module ever changes its name", () => {
    const [a, b, c] = ["a.io", "b.io", "c.io"].map((group) => file(crd({ group }), `${group}.json`));
    importCrds([a], out);
    importCrds([b], out);
    importCrds([c, b, a], out);
    expect(written()).toEqual(["things.b.io.ts", "things.c.io.ts", "things.ts"]);
    expect(source("things.ts")).toContain('"a.io/v1"');

    fs.rmSync(out, { recursive: true });
    importCrds([a, b], out);
    importCrds([a], out);
    expect(written()).toEqual(["things.a.io.ts", "things.b.io.ts"]);
  });

  test("is listed by the command, with what it skipped", async ({ onTestFinished }) => {
    const log = vi.spyOn(console, "log").mockImplementation(() => {});
    onTestFinished(() => log.mockRestore());
    const empty = file("");
    await createProgram().parseAsync(["import", GADGETS, empty, "--out", out, "--json"], { from: "user" });
    expect(JSON.parse(log.mock.calls[0][0])).toEqual({
      modules: [{ path: join(out, "gadgets.ts"), export: "Gadget", apiVersion: "example.com/v1", kind: "Gadget" }],
      skipped: [{ file: empty, reason: "it holds no CRD" }],
    });
  });
});
