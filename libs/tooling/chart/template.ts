// Turns manifests that hold slots into the text of Helm templates.
import { randomBytes } from "node:crypto";
import { toYaml } from "../../platform/yaml.js";
import { isJsonObject } from "../../sdk/merge-patch.js";

/** `text` is always there. A `value` takes its field away when it is empty, and a `count` when it is null. */
type Use = "text" | "value" | "count" | "items" | "entries";

/** Stand-ins for values that are known only when a chart is installed. Each names an expression of the template. */
export class Slots {
  /** Drawn at random, so that nothing in an author's text is taken for a slot. */
  readonly #prefix = `slot${randomBytes(8).toString("hex")}x`;
  readonly #pattern = new RegExp(`(${this.#prefix}\\d+x)`);
  readonly #slots = new Map<string, { readonly use: Use; readonly expression: string }>();

  /** For a whole field, or a part of a text. */
  text(expression: string): string {
    return this.#add("text", expression);
  }

  /** For a whole field, of any type. */
  value<T>(expression: string, use: "value" | "count" = "value"): T {
    return this.#add(use, expression) as T;
  }

  /** A list that may be joined with others. */
  items<T>(expression: string): T[] {
    return [this.#add("items", expression) as T];
  }

  /** A map that may be spread into another. */
  entries(expression: string): Record<string, string> {
    return { [this.#add("entries", expression)]: "each" };
  }

  render(manifest: object): string {
    // An author's own braces are printed, not run.
    const yaml = toYaml(this.#prepared(manifest)).replaceAll("{{", '{{ "{{" }}');
    return yaml
      .split("\n")
      .map((line) => this.#line(line))
      .join("\n");
  }

  #add(use: Use, expression: string): string {
    const slot = `${this.#prefix}${this.#slots.size}x`;
    this.#slots.set(slot, { use, expression });
    return slot;
  }

  /** Leaves each slot alone in its text, and makes a list or a map that holds nothing but a slot into a `value`. */
  #prepared(value: unknown): unknown {
    if (typeof value === "string") {
      const parts = value.split(this.#pattern).filter(Boolean);
      if (parts.length < 2) return value;
      const operands = parts.map((part) => this.#slots.get(part)?.expression ?? JSON.stringify(part));
      return this.text(`(print ${operands.join(" ")})`);
    }
    if (!Array.isArray(value) && !isJsonObject(value)) return value;
    const members: unknown[] = Array.isArray(value) ? value : Object.keys(value);
    const only = members.length === 1 ? this.#slots.get(members[0] as string) : undefined;
    if (only?.use === "items" || only?.use === "entries") return this.value(only.expression);
    if (Array.isArray(value)) return value.map((item) => this.#prepared(item));
    return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, this.#prepared(field)]));
  }

  #line(line: string): string {
    const [before = "", slot = ""] = line.split(this.#pattern);
    const found = this.#slots.get(slot);
    if (!found) return line;
    const { use, expression } = found;
    const indent = " ".repeat(before.search(/\S|$/));
    const block = (opening: string, body: string): string =>
      [`${indent}{{- ${opening} }}`, before + body, `${indent}{{- end }}`].join("\n");
    switch (use) {
      case "text":
        return `${before}{{ ${expression} | toString | toJson }}`;
      case "value":
        return block(`with ${expression}`, "{{ toJson . }}");
      case "count":
        return block(`if not (kindIs "invalid" ${expression})`, `{{ toJson ${expression} }}`);
      case "items":
        return block(`range ${expression}`, "{{ toJson . }}");
      case "entries":
        return block(`range $key, $value := ${expression}`, "{{ toJson $key }}: {{ toJson $value }}");
    }
  }
}
