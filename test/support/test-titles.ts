import ts from "typescript";

const DECLARES = /^(test|it|describe)$/;
const MAY_NOT_RUN = /^(skip|skipIf|runIf|todo|fails)$/;

/** `describe.concurrent.each(kinds)` gives `["describe", "concurrent", "each"]`. */
function chainOf(node: ts.Expression): string[] {
  if (ts.isCallExpression(node)) return chainOf(node.expression);
  if (ts.isPropertyAccessExpression(node)) return [...chainOf(node.expression), node.name.text];
  return [ts.isIdentifier(node) ? node.text : ""];
}

/** The titles of the tests in a file's source that always run, and of the groups that have such a test. */
export function testTitles(source: string): string[] {
  function titlesIn(node: ts.Node): string[] {
    const inner = () => {
      const titles: string[] = [];
      node.forEachChild((child) => void titles.push(...titlesIn(child)));
      return titles;
    };
    if (!ts.isCallExpression(node)) return inner();
    const [[name, ...modifiers], [title]] = [chainOf(node.expression), node.arguments];
    if (!DECLARES.test(name) || !title || !ts.isStringLiteralLike(title)) return inner();
    if (modifiers.some((modifier) => MAY_NOT_RUN.test(modifier))) return [];
    if (name !== "describe") return [title.text];
    const tests = inner();
    return tests.length > 0 ? [title.text, ...tests] : [];
  }
  return titlesIn(ts.createSourceFile("test.ts", source, ts.ScriptTarget.Latest));
}
