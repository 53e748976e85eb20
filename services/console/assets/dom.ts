// The only place that makes nodes. A string always becomes text, never markup.
export type Child = Node | string | false | undefined | null | readonly Child[];
type Attributes = Readonly<Record<string, string | number | boolean | undefined>>;

const SVG_TAGS = new Set(["svg", "path"]);
// eslint-disable-next-line no-control-regex
const UNSEEN = /[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g;

function append(parent: Element, child: Child): void {
  if (!child) return;
  // Characters that turn text around, or that have no glyph, could make one name look like another.
  if (typeof child === "string")
    parent.append(child.replace(UNSEEN, (one) => `\\u${one.charCodeAt(0).toString(16).padStart(4, "0")}`));
  else if (child instanceof Node) parent.append(child);
  else for (const one of child) append(parent, one);
}

const isAttributes = (value: Attributes | Child): value is Attributes =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Node);

/** `h("a.quiet", { href }, "text")`. A `data-key` lets an element keep its state when its siblings change. */
export function h(selector: string, first?: Attributes | Child, ...children: Child[]): Element {
  const [tag = "", ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  if (classes.length > 0) element.setAttribute("class", classes.join(" "));
  if (!isAttributes(first)) append(element, first);
  else {
    for (const [name, value] of Object.entries(first))
      if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  append(element, children);
  return element;
}

/** Without a `data-key`, the first class tells a notice that has just appeared from the element that was in its place. */
function keyOf(node: Node): string {
  return `${node.nodeName} ${node instanceof Element ? (node.getAttribute("data-key") ?? node.classList[0]) : ""}`;
}

function copyAttributes(shown: Element, wanted: Element): void {
  // The `open` attribute is kept, so that a render does not close a `<details>` or a dialog that the reader opened.
  for (const name of shown.getAttributeNames())
    if (name !== "open" && !wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes)
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  if (shown instanceof HTMLInputElement && shown.type === "search" && shown !== document.activeElement)
    shown.value = shown.defaultValue;
}

/** Makes the children of `shown` like those of `wanted` in place, so that focus, selection and scrolling survive. */
export function morph(shown: Element, wanted: Element): void {
  const spare = new Map<string, ChildNode[]>();
  for (const node of shown.childNodes) {
    const alike = spare.get(keyOf(node));
    if (alike) alike.push(node);
    else spare.set(keyOf(node), [node]);
  }
  const nodes = [...wanted.childNodes].map((node) => {
    const old = spare.get(keyOf(node))?.shift();
    if (old instanceof Element && node instanceof Element) {
      copyAttributes(old, node);
      morph(old, node);
    } else if (old && old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = shown.firstChild;
  for (const node of nodes) {
    // Moving an element takes the focus from it, so those before it are left behind, and are moved in their turn.
    if (node === next || (node.parentNode === shown && node.contains(document.activeElement))) next = node.nextSibling;
    else shown.insertBefore(node, next);
  }
}
