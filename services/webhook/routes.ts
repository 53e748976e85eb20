import type { Plan } from "../../libs/core/controller/plan.js";
import { UsageError } from "../../libs/platform/usage-error.js";
import type { Logger } from "../../libs/runtime/host/logger.js";
import { conversionPath, convertedKinds } from "../../libs/tooling/manifests/conversions.js";
import { endpointsOf } from "../../libs/tooling/manifests/registration.js";
import { answerConversion, malformedConversion } from "./conversion-review.js";
import { answerReview, malformed, type Answer } from "./review.js";

/** What one path answers. */
export interface Route {
  /** With its article, for messages. */
  readonly takes: string;
  readonly largestMib: number;
  answer(text: string): Answer | Promise<Answer>;
  malformed(status: number, message: string): Answer;
}

/** An object and its old version, of up to 3 MiB each, and the rest of the review. */
const LARGEST_ADMISSION_MIB = 7;
/** The API server may send a whole list in one review. */
const LARGEST_CONVERSION_MIB = 64;

/** The admission webhooks and the conversions of these controllers, by path. Throws `UsageError` if two share one. */
export function routesOf(plans: readonly Plan[], log: Logger): Map<string, Route> {
  const routes = new Map<string, Route>();
  for (const endpoint of endpointsOf(plans)) {
    routes.set(endpoint.path, {
      takes: "an AdmissionReview",
      largestMib: LARGEST_ADMISSION_MIB,
      answer: (text) => answerReview(endpoint, text, log),
      malformed,
    });
  }
  for (const kind of convertedKinds(plans)) {
    const path = conversionPath(kind);
    if (routes.has(path))
      throw new UsageError(`A webhook has the path ${path}, which converts ${kind.kind}. Change it.`);
    routes.set(path, {
      takes: "a ConversionReview",
      largestMib: LARGEST_CONVERSION_MIB,
      answer: (text) => answerConversion(kind, text, log),
      malformed: malformedConversion,
    });
  }
  return routes;
}
