import { expect, test } from "vitest";
import { readManifests } from "../../../libs/tooling/stack/index.js";

test("reads YAML with a BOM, CRLF, comments and empty documents, and scalars as kubectl does", async () => {
  const text =
    "\uFEFF# note\r\n---\r\napiVersion: v1\r\nkind: A\r\nmode: 0644\r\nday: 2024-01-02\r\nat: 12:30\r\n---\r\n";
  expect(await readManifests(text)).toEqual([
    { apiVersion: "v1", kind: "A", mode: 420, day: "2024-01-02", at: "12:30" },
  ]);
});

test("names the document that is not a Kubernetes object", async () => {
  await expect(readManifests("apiVersion: v1\nkind: A\n---\nname: b\n")).rejects.toThrow("Document 2");
});

test("a scalar without digits before its exponent is text", async () => {
  const [object] = await readManifests("apiVersion: v1\nkind: A\nvalues: [., e2, 1.5, 2e3]\n");
  expect(object.values).toEqual([".", "e2", 1.5, 2000]);
});
