import { z } from "zod";
import { convertObject } from "../../libs/core/controller/conversion.js";
import { messageOf } from "../../libs/platform/error-message.js";
import type { Logger } from "../../libs/runtime/host/logger.js";
import type { Kind } from "../../libs/sdk/kind.js";
import type { KubeObject } from "../../libs/sdk/object.js";
import { parseReview, type Answer } from "./review.js";

const VERSIONS = ["apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"] as const;

const reviewSchema = z.object({
  apiVersion: z.enum(VERSIONS),
  kind: z.literal("ConversionReview"),
  request: z.object({
    uid: z.string().min(1),
    desiredAPIVersion: z.string(),
    objects: z.array(z.looseObject({ apiVersion: z.string(), kind: z.string(), metadata: z.looseObject({}) })),
  }),
});

function failure(apiVersion: string, uid: string, message: string): object {
  return { apiVersion, kind: "ConversionReview", response: { uid, result: { status: "Failure", message } } };
}

/** Refuses what is not a review at all. */
export function malformedConversion(status: number, message: string, uid = ""): Answer {
  return { status, result: "malformed", body: failure(VERSIONS[0], uid, message) };
}

/** Answers the text of a ConversionReview. Kubernetes takes all of its objects or none. */
export function answerConversion(kind: Kind, text: string, log: Logger): Answer {
  const { review, problem, uid: given } = parseReview(text, reviewSchema, "a ConversionReview");
  if (!review) return malformedConversion(400, problem, given);
  const { apiVersion, request } = review;
  const { uid, objects, desiredAPIVersion } = request;
  const other = objects.find((object) => object.kind !== kind.kind);
  if (other) return malformedConversion(400, `This path converts ${kind.kind}, and got ${other.kind}.`, uid);
  try {
    const convertedObjects = objects.map((one) => convertObject(kind, one as unknown as KubeObject, desiredAPIVersion));
    const response = { uid, result: { status: "Success" }, convertedObjects };
    return { status: 200, result: "converted", body: { apiVersion, kind: "ConversionReview", response } };
  } catch (error) {
    log.error({ err: error, uid }, messageOf(error));
    return { status: 200, result: "error", body: failure(apiVersion, uid, messageOf(error)) };
  }
}
