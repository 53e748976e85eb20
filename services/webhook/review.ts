import { z } from "zod";
import { admit, type AdmissionVerdict } from "../../libs/core/run/admission.js";
import type { Logger } from "../../libs/runtime/host/logger.js";
import { fieldOf } from "../../libs/sdk/merge-patch.js";
import type { Endpoint } from "../../libs/tooling/manifests/registration.js";

export interface Answer {
  readonly status: number;
  readonly body: object;
  readonly result: "allowed" | "patched" | "converted" | "refused" | "error" | "timeout" | "malformed";
}

const VERSIONS = ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"] as const;

const reviewSchema = z.object({
  apiVersion: z.enum(VERSIONS),
  kind: z.literal("AdmissionReview"),
  request: z.object({
    uid: z.string().min(1),
    kind: z.object({ group: z.string(), version: z.string(), kind: z.string() }).partial().nullish(),
    resource: z.object({ group: z.string(), resource: z.string() }).partial().nullish(),
    name: z.string().optional(),
    namespace: z.string().optional(),
    operation: z.string().optional(),
    subResource: z.string().optional(),
    object: z.unknown().optional(),
    oldObject: z.unknown().optional(),
    userInfo: z.object({ username: z.string().optional(), groups: z.array(z.string()).nullish() }).nullish(),
    dryRun: z.boolean().nullish(),
  }),
});

function reviewOf(apiVersion: string, uid: string, { allowed, code, message, patch }: AdmissionVerdict): object {
  const response = {
    uid,
    allowed,
    ...(!allowed && { status: { code, message } }),
    ...(patch && { patchType: "JSONPatch", patch: Buffer.from(JSON.stringify(patch)).toString("base64") }),
  };
  return { apiVersion, kind: "AdmissionReview", response };
}

/** Refuses what is not a review at all. */
export function malformed(status: number, message: string, uid = ""): Answer {
  return { status, result: "malformed", body: reviewOf(VERSIONS[0], uid, { allowed: false, code: status, message }) };
}

type Parsed<Review> =
  | { readonly review: Review; readonly problem?: undefined; readonly uid?: undefined }
  | { readonly review?: undefined; readonly problem: string; readonly uid?: string };

/** The review in a body, or why there is none. `name` has its article. */
export function parseReview<Review>(text: string, schema: z.ZodType<Review>, name: string): Parsed<Review> {
  let given: unknown;
  try {
    given = JSON.parse(text);
  } catch {
    // The parser's message quotes the body, which may hold a Secret.
    return { problem: `The body is not JSON. Send ${name}.` };
  }
  const { data, error } = schema.safeParse(given);
  if (!error) return { review: data };
  const causes = error.issues.slice(0, 3).map(({ path, message }) => `${path.join(".") || "body"}: ${message}`);
  const uid = fieldOf(fieldOf(given, "request"), "uid");
  return { problem: `This is not ${name}. ${causes.join("; ")}.`, uid: typeof uid === "string" ? uid : undefined };
}

/** Answers the text of an AdmissionReview, in its own version. */
export async function answerReview(endpoint: Endpoint, text: string, log: Logger): Promise<Answer> {
  const parsed = parseReview(text, reviewSchema, "an AdmissionReview");
  if (!parsed.review) return malformed(400, parsed.problem, parsed.uid);

  const { apiVersion, request } = parsed.review;
  const { uid, name, namespace } = request;
  const reviewLog = log.child({ controller: endpoint.plan.name, webhook: endpoint.name, uid, namespace, name });
  // The limit is 90% of the API server's timeout, so that our explanation reaches its client in place of a bare
  // timeout.
  const limitMs = endpoint.timeoutSeconds * 900;
  let timer: NodeJS.Timeout | undefined;
  const verdict = await Promise.race([
    admit(endpoint.plan, endpoint.webhook, request, reviewLog),
    new Promise<undefined>((resolve) => (timer = setTimeout(() => resolve(undefined), limitMs))),
  ]).finally(() => clearTimeout(timer));

  if (!verdict) {
    const message = `${endpoint.name} gave no answer within ${limitMs} ms. Make admit quicker, or raise timeoutSeconds.`;
    reviewLog.error(message);
    // A failed call and not a refusal, so that the failure policy decides.
    const body = { apiVersion: "v1", kind: "Status", status: "Failure", code: 503, message };
    return { status: 503, result: "timeout", body };
  }
  const { allowed, patch, code } = verdict;
  const result = allowed ? (patch ? "patched" : "allowed") : code === 500 ? "error" : "refused";
  reviewLog.debug({ result, code }, "Answered a review");
  return { status: 200, result, body: reviewOf(apiVersion, uid, verdict) };
}
