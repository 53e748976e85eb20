// The references say neither more nor less than the code.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import * as sdk from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { z } from "zod";
import { createProgram } from "../../cli/program.js";
import { BUILT_INS } from "../../libs/runtime/config/built-ins.js";
import { configSchema } from "../../libs/runtime/config/schema.js";
import { testTitles } from "../support/test-titles.js";

const ROOT = resolve(import.meta.dirname, "../..");
const read = (path) => readFileSync(join(ROOT, path), "utf8");
const codeIn = (text) => [...text.matchAll(/`([^`\n]+)`/g)].map(([, code]) => code);
const rowsIn = (text) =>
  (text.match(/^\| `.*/gm) ?? []).map((row) =>
    row
      .split("|")
      .slice(1, -1)
      .map((cell) => cell.trim()),
  );

/** The text under each heading, by the heading's anchor. */
function sectionsOf(path) {
  const sections = read(path)
    .split(/^#{2,3} /m)
    .slice(1);
  return new Map(sections.map((text) => [text.split("\n", 1)[0].toLowerCase().replaceAll(" ", "-"), text]));
}

describe("docs/commands.md", () => {
  const sections = sectionsOf("docs/commands.md");
  const { commands } = createProgram();

  test("has a section for each command, and no other", () => {
    const documented = [...sections.keys()].filter((anchor) => anchor.startsWith("reckon-"));
    expect(documented.sort()).toEqual(commands.map((command) => `reckon-${command.name()}`).sort());
  });

  test.each(commands.map((command) => [command.name(), command]))(
    "gives the arguments, flags and defaults of %s",
    (name, command) => {
      const own = sections.get(`reckon-${name}`) ?? "";
      expect(codeIn(own)[0]).toBe(`reckon ${name}${command.usage().replace("[options]", "")}`);
      const shared = [...own.matchAll(/\(#([a-z]+-flags)\)/g)].map(([, anchor]) => sections.get(anchor));
      const rows = [own, ...shared].flatMap(rowsIn).map(([flags, initial]) => [codeIn(flags)[0], initial]);
      expect(rows.map(([flags]) => flags).sort()).toEqual(command.options.map(({ flags }) => flags).sort());
      for (const { flags, defaultValue, defaultValueDescription } of command.options) {
        if (defaultValue !== undefined)
          expect(new Map(rows).get(flags), flags).toBe(defaultValueDescription ?? `\`${defaultValue}\``);
      }
    },
  );

  test("names the environment variables that the code reads", () => {
    const sources = ["cli", "libs", "services"].flatMap((folder) =>
      readdirSync(join(ROOT, folder), { recursive: true }).flatMap((path) =>
        path.endsWith(".ts") ? read(join(folder, path)) : [],
      ),
    );
    const reads = sources.join("\n").matchAll(/\b(?:env\.|(?:env|setting|file)\(")([A-Z][A-Z_]+)\b/g);
    // Node reads this one on the commands' behalf.
    const used = new Set([...[...reads].map(([, name]) => name), "NO_COLOR"]);
    expect(new Set(rowsIn(sections.get("environment-variables")).flatMap(([names]) => codeIn(names)))).toEqual(used);
  });
});

describe("docs/configuration.md", () => {
  const sections = sectionsOf("docs/configuration.md");
  const rows = rowsIn(sections.get("keys")).map(([key, initial]) => [codeIn(key)[0], initial]);

  function keysOf({ properties, items, additionalProperties }, path) {
    if (items) return keysOf(items, `${path}[]`);
    if (!properties) return additionalProperties ? keysOf(additionalProperties, `${path}.*`) : [];
    return Object.entries(properties).flatMap(([name, schema]) => {
      const key = path ? `${path}.${name}` : name;
      return [key, ...keysOf(schema, key)];
    });
  }

  test("has each key of the schema, and no other", () => {
    const keys = keysOf(z.toJSONSchema(configSchema, { unrepresentable: "any" }), "");
    expect(rows.map(([key]) => key).sort()).toEqual(keys.filter((key) => !key.startsWith("deploy.")).sort());
    // What is inside a Pod's settings is Kubernetes' to describe.
    const ofDeploy = keys.flatMap((key) => /^deploy\.\w+$|(?<=^deploy\.\w+\.)\w+$/.exec(key)?.[0] ?? []);
    expect(new Set(rowsIn(sections.get("deploy")).flatMap(([names]) => codeIn(names)))).toEqual(new Set(ofDeploy));
  });

  test("writing out its defaults changes nothing", () => {
    const written = { controllers: [{ use: "x" }], bus: {} };
    const defaults = rows.filter(([, initial]) => /^`[^`]+`$/.test(initial));
    for (const [key, initial] of defaults) {
      const [first, second] = key.split(".");
      const holder = second ? [written[first.replace("[]", "")]].flat()[0] : written;
      holder[second ?? first] = parse(codeIn(initial)[0]);
    }
    expect(defaults.length).toBeGreaterThanOrEqual(7);
    expect(configSchema.parse(written)).toEqual(configSchema.parse({ controllers: [{ use: "x" }] }));
  });

  test("its example is valid, and it lists every built-in", () => {
    expect(
      configSchema.safeParse(parse(/```yaml\n([^]*?)```/.exec(read("docs/configuration.md"))[1])).error,
    ).toBeUndefined();
    expect(codeIn(sections.get("built-ins"))).toEqual(expect.arrayContaining([...BUILT_INS]));
  });
});

test("docs/sdk.md names every export, built-in kind and member of ctx", async () => {
  const exports = [...read("libs/sdk/index.ts").matchAll(/\{([^}]*)\}/g)].flatMap(([, list]) =>
    list.match(/\b(?!type\b)\w+/g),
  );
  expect(exports).toEqual(expect.arrayContaining(Object.keys(sdk)));
  let members = [];
  const spy = sdk.defineController({
    name: "spy",
    for: sdk.kinds.Node,
    reconcile: (_, ctx) => void (members = Object.keys(ctx)),
  });
  await testController(spy, { objects: [{ apiVersion: "v1", kind: "Node", metadata: { name: "a" } }] }).settle();
  expect(members).toContain("flush");

  const page = read("docs/sdk.md");
  const code = [...codeIn(page), ...page.match(/^```ts[^]*?^```/gm)].join(" ");
  const names = [...exports, ...Object.keys(sdk.kinds), ...members.map((member) => `ctx.${member}`)];
  expect(names.filter((name) => !new RegExp(`\\b${name}\\b`).test(code))).toEqual([]);
});

test("docs/guarantees.md cites tests that exist, for each of the thirteen guarantees", () => {
  const guarantees = [...sectionsOf("docs/guarantees.md")].filter(([anchor]) => /^g\d/.test(anchor));
  expect(guarantees).toHaveLength(13);
  for (const [anchor, text] of guarantees) {
    expect(rowsIn(text), anchor).not.toEqual([]);
    for (const [file, name] of rowsIn(text)) {
      const [path] = codeIn(file);
      const source = read(`test/${path.includes("/") ? "" : "integration/"}${path}.test.ts`);
      const matching = testTitles(source).filter((title) => title.includes(name));
      expect(matching, `${path}: ${name}`).toHaveLength(1);
    }
  }
});

const PAGES = [
  "README.md",
  "CONTRIBUTING.md",
  ...readdirSync(join(ROOT, "docs"), { recursive: true }).flatMap((path) =>
    path.endsWith(".md") ? join("docs", path) : [],
  ),
];

test("every code block ends with the fence that it began with", () => {
  for (const page of PAGES) {
    const fences = read(page).match(/^ *`{3,}.*/gm) ?? [];
    const opening = fences.filter((_, index) => index % 2 === 0).map((fence) => /^ *`+/.exec(fence)[0]);
    expect(
      fences.filter((_, index) => index % 2 === 1),
      page,
    ).toEqual(opening);
  }
});

test("every link between the pages leads to a file, and to a heading in it", () => {
  const anchorsOf = (path) =>
    [...read(path).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  for (const page of PAGES) {
    const prose = read(page).replace(/^```[^]*?^```/gm, "");
    for (const [link, file, anchor] of prose.matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)) {
      const target = file ? join(dirname(page), file) : page;
      expect(existsSync(join(ROOT, target)), `${page}: ${link}`).toBe(true);
      if (anchor) expect(anchorsOf(target), `${page}: ${link}`).toContain(anchor);
    }
  }
});
