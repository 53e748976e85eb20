import { z } from "zod";
import { isJsonObject } from "../sdk/merge-patch.js";
import type { KubeObject } from "../sdk/object.js";

/** The version of everything that is stored on the bus. Each message carries it as `v`. */
export const FORMAT = 1;

export const formatSchema = z.literal(FORMAT);

/** A position in a stream. 0 is before the first message. */
export const seqSchema = z.int().nonnegative();

/** Checks an object's identity, and passes it on without copying it. */
export const objectSchema = z.custom<KubeObject>(
  (value) =>
    isJsonObject(value) &&
    typeof value.apiVersion === "string" &&
    typeof value.kind === "string" &&
    isJsonObject(value.metadata) &&
    typeof value.metadata.name === "string" &&
    typeof value.metadata.uid === "string" &&
    typeof value.metadata.resourceVersion === "string",
  "not a Kubernetes object",
);
