import { defineKind } from "kube-reckon";
import { z } from "zod";

// This one definition gives the TypeScript type, the check of each object, and the CRD.
export const Website = defineKind({
  apiVersion: "example.com/v1",
  kind: "Website",
  plural: "websites",
  namespaced: true,
  spec: z.object({ html: z.string() }),
});
