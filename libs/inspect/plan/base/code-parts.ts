// Finds the parts of a controller's code that a plan cannot run, each with all the code that it uses.
import { parse, type AnyNode } from "acorn";

/** By part: the texts of its occurrences. */
export type CodeParts = ReadonlyMap<string, readonly string[]>;

interface Place {
  readonly node: AnyNode;
  readonly parent?: Place;
}

const PROPERTIES = new Set("when map handler gone cleanup onError setup admit toStored fromStored".split(" "));

const isNode = (value: unknown): value is AnyNode => typeof (value as AnyNode | null)?.type === "string";

function* placesIn(place: Place): Generator<Place> {
  yield place;
  for (const value of Object.values(place.node))
    for (const node of [value].flat()) if (isNode(node)) yield* placesIn({ node, parent: place });
}

function isReference({ node, parent }: Place): boolean {
  const outer = parent?.node;
  if (node.type !== "Identifier") return false;
  if (outer?.type === "MemberExpression") return outer.computed || outer.object === node;
  return outer?.type !== "Property" || outer.computed || outer.value === node;
}

function namesIn(node: AnyNode): string[] {
  return [...placesIn({ node })].flatMap((one) =>
    one.node.type === "Identifier" && isReference(one) ? one.node.name : [],
  );
}

/** The names that this node gives a value, or whose value it changes. */
function namesSetBy(node: AnyNode): string[] {
  switch (node.type) {
    case "VariableDeclarator":
    case "FunctionDeclaration":
    case "ClassDeclaration":
      return node.id ? namesIn(node.id) : [];
    case "AssignmentExpression":
      return namesIn(node.left).slice(0, 1);
    case "ForOfStatement":
    case "ForInStatement":
      return namesIn(node.left);
    case "ImportDeclaration":
      return node.specifiers.map(({ local }) => local.name);
    default:
      return [];
  }
}

/** Of a loop, only what it goes through gives its variable a value. */
const definingPart = (node: AnyNode): AnyNode =>
  node.type === "ForOfStatement" || node.type === "ForInStatement" ? node.right : node;

const isFunction = ({ type }: AnyNode): boolean => type.includes("Function") || type === "Program";

function scopeOf({ parent }: Place): Place | undefined {
  return !parent || isFunction(parent.node) ? parent : scopeOf(parent);
}

class Module {
  readonly places: Place[];
  /** By function or program, then by name. */
  readonly #definitions = new Map<AnyNode | undefined, Map<string, Place[]>>();

  constructor(private readonly code: string) {
    this.places = [...placesIn({ node: parse(code, { ecmaVersion: "latest", sourceType: "module" }) })];
    for (const place of this.places) {
      const scope = scopeOf(place)?.node;
      const names = this.#definitions.get(scope) ?? new Map<string, Place[]>();
      for (const name of namesSetBy(place.node)) names.set(name, [...(names.get(name) ?? []), place]);
      this.#definitions.set(scope, names);
    }
  }

  textOf({ start, end }: AnyNode): string {
    return this.code.slice(start, end).replace(/\n\s*/g, "\n");
  }

  /** Its text, and that of every definition that it may use. In doubt a definition counts. */
  withUses(start: Place): string {
    const found = new Map([[start.node, start]]);
    for (const place of found.values()) {
      for (const name of new Set(namesIn(definingPart(place.node))))
        for (let scope = scopeOf(place); scope; scope = scopeOf(scope))
          for (const one of this.#definitions.get(scope.node)?.get(name) ?? []) found.set(one.node, one);
    }
    const texts = [...found.keys()].map((node) => {
      // Other names come and go in the same statement, and only this one's origin counts.
      if (node.type === "ImportDeclaration") return this.textOf(node.source);
      return this.textOf(definingPart(node));
    });
    return [...new Set(texts)].sort().join("\n");
  }
}

function partAt(module: Module, place: Place): [name: string, Place] | undefined {
  const { node, parent } = place;
  if (node.type === "Property" && node.key.type === "Identifier" && parent?.node.type === "ObjectExpression")
    return PROPERTIES.has(node.key.name) ? [node.key.name, { node: node.value, parent: place }] : undefined;
  if (node.type !== "CallExpression") return undefined;
  const callee = node.callee.type === "MemberExpression" ? node.callee.property : node.callee;
  const [name, fn] = node.arguments;
  if (callee.type !== "Identifier" || callee.name !== "effect" || !name || !fn) return undefined;
  return [`effect ${module.textOf(name)}`, { node: fn, parent: place }];
}

/**
 * The parts are the functions of `ctx.effect`, as `effect "name"`, and the values of properties such as `when` and
 * `admit`. `code` is a bundled module.
 */
export function partsOf(code: string): CodeParts {
  const module = new Module(code);
  const parts = new Map<string, string[]>();
  for (const one of module.places) {
    const [name, place] = partAt(module, one) ?? [];
    if (name && place) parts.set(name, [...(parts.get(name) ?? []), module.withUses(place)].sort());
  }
  return parts;
}
