// What a release stored must open in every later one. If this fails, keep reading the old form, or migrate it.
import { expect, test } from "vitest";
import { z } from "zod";
import { decisionBatchSchema } from "../../../libs/protocol/decision.js";
import { logEntrySchema } from "../../../libs/protocol/event.js";
import { limitSchema } from "../../../libs/protocol/limit.js";
import { memoSchema } from "../../../libs/protocol/memo.js";
import { resultBatchSchema } from "../../../libs/protocol/result.js";
import { retentionSchema } from "../../../libs/protocol/retention.js";
import { pageSchema, runIndexSchema, sourceListSchema } from "../../../libs/protocol/run-index.js";
import { defineSource } from "../../../libs/protocol/source.js";
import * as state from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { timerSchema } from "../../../libs/protocol/timer.js";

test("format 1 keeps every message's subject", () => {
  const kind = { cluster: "default", apiVersion: "v1", kind: "Pod", plural: "pods", namespaced: true };
  const sources = [kind, { ...kind, namespace: "shop", selector: "app=web" }].map((one) => defineSource(one).id);
  const keys = ["node-1", "shop/web.v2", "system:*>é名", "x".repeat(700)];
  expect([
    ...sources.map((id) => subjects.marker(id)),
    ...keys.map((key) => subjects.event("source", key)),
    subjects.timer("website", "shop/web"),
    subjects.decisions("website", "revision", "write"),
    subjects.results("website", "worker"),
    subjects.checkpoint("website", 7),
    subjects.partitionLeases("website"),
    subjects.lease("name"),
    subjects.member("id"),
    subjects.installation,
    subjects.retention,
    subjects.chunk("id"),
    subjects.event("source", "east/shop/web"),
    subjects.marker(defineSource({ ...kind, cluster: "spokes", across: "fleet" }).id, "east"),
  ]).toMatchInlineSnapshot(`
    [
      "pods-511dd29447.marker",
      "pods-c3f252760f.marker",
      "source.28.~.node-1",
      "source.23.shop.web~2ev2",
      "source.29.~.system~3a~2a~3e~e9~u540d",
      "source.13.~.~h12f6b82c283303ae5e6a08094c81feeecb75a2ddce8e30582151da9efb97d3c9",
      "website.20.shop.web",
      "website.revision.write",
      "website.worker",
      "checkpoint.website.7",
      "live.partitions.website",
      "live.lease.name",
      "live.member.id",
      "live.installation",
      "retention",
      "~chunk.id",
      "source.7.east.shop.web",
      "pods-86540addc9.marker.east.~.~",
    ]
  `);
});

test("format 1 keeps every message's fields", async () => {
  const schemas = {
    logEntrySchema,
    decisionBatchSchema,
    resultBatchSchema,
    timerSchema,
    retentionSchema,
    limitSchema,
    memoSchema,
    runIndexSchema,
    pageSchema,
    sourceListSchema,
    ...state,
  };
  const lines = Object.entries(schemas)
    .filter(([name]) => name.endsWith("Schema"))
    .flatMap(([name, schema]) => fieldsOf(z.toJSONSchema(schema, { unrepresentable: "any" }), name));
  await expect(`${[...new Set(lines)].sort().join("\n")}\n`).toMatchFileSnapshot("format-1.txt");
});

function fieldsOf(schema, path) {
  const { properties, required = [], items, additionalProperties, oneOf, anyOf = oneOf } = schema;
  if (anyOf) return anyOf.flatMap((one) => fieldsOf(one, path));
  if (items) return fieldsOf(items, `${path}[]`);
  if (properties)
    return Object.entries(properties).flatMap(([name, one]) =>
      fieldsOf(one, `${path}.${name}${required.includes(name) ? "" : "?"}`),
    );
  if (additionalProperties) return fieldsOf(additionalProperties, `${path}.*`);
  return [`${path}: ${schema.enum?.join(" | ") ?? schema.const ?? schema.type ?? "anything"}`];
}
