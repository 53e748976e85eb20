import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

const folder = process.env.RECKON_CASES || fileURLToPath(new URL("data", import.meta.url));

/** One test for each case in the controller's file. `fields` are those of `expect` that `check` looks at. */
export function eachCase(controller, fields, check) {
  const file = join(folder, `${controller}.json`);
  const cases = JSON.parse(readFileSync(file, "utf8").replace(/^\uFEFF/, ""));
  if (!Array.isArray(cases) || cases.length === 0) throw new Error(`${file} must hold a list of cases.`);
  for (const one of cases) {
    test(`${controller}: ${one.name}`, async () => {
      expect(fields, "every expected field is checked").toEqual(expect.arrayContaining(Object.keys(one.expect)));
      await check(one.given, one.expect);
    });
  }
}

/** The objects that must be there before the event, and a function that makes it happen. */
export function eventOf(type, object, old) {
  return {
    create: { before: [], fire: (kit) => kit.create(object) },
    update: { before: [old], fire: (kit) => kit.put(object) },
    delete: { before: [object], fire: (kit) => kit.delete(object, { force: true }) },
    requeue: { before: [object], fire: (kit) => kit.enqueue(object.metadata) },
  }[type];
}
