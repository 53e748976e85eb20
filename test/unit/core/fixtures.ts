import { defineController, defineKind, generationChanged } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { z } from "zod";

export const Thing = defineKind({
  apiVersion: "example.com/v1",
  kind: "Thing",
  plural: "things",
  namespaced: true,
  spec: z.object({
    size: z.number().default(1),
    parts: z.array(z.object({ name: z.string(), count: z.number().default(1) })).optional(),
  }),
});

export const thing = (name = "a", metadata = {}, spec = {}) => ({
  apiVersion: "example.com/v1",
  kind: "Thing",
  metadata: { name, namespace: "default", ...metadata },
  spec,
});

export const configMap = (name, metadata = {}, data = {}) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  metadata: { name, namespace: "default", ...metadata },
  data,
});

export const controllerWith = (definition) =>
  defineController({ name: "things", for: { kind: Thing, when: generationChanged }, reconcile() {}, ...definition });

export const kitWith = (definition, objects = [thing()], options = {}) =>
  testController(controllerWith(definition), { objects, ...options });
