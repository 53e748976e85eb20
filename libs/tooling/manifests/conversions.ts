// How an API server reaches the webhook that converts between a kind's versions.
import { hasVersions } from "../../core/controller/conversion.js";
import type { Plan } from "../../core/controller/plan.js";
import type { DetailedKind } from "../../sdk/kind-details.js";
import { checkAgainstVersions, crdName, definitionsByCrd } from "./own-kinds.js";
import type { WebhookAddress } from "./registration.js";

/** A CRD's `spec.conversion`. */
export interface ConversionSettings {
  readonly strategy: string;
  readonly webhook?: {
    readonly conversionReviewVersions: readonly string[];
    readonly clientConfig: { readonly url?: string; readonly service?: object; readonly caBundle?: string };
  };
}

/**
 * Stands in a CRD until `reckon webhook` registers its own address. The name never resolves, so a conversion fails
 * until then. Without the Webhook strategy, the API server would store another version's fields unconverted.
 */
export const UNREGISTERED: WebhookAddress = { url: "https://reckon-webhook-has-not-registered.invalid" };

export const conversionPath = (kind: DetailedKind): string => `/convert/${crdName(kind)}`;

/** The controllers' own kinds that have further versions, each once. Throws `UsageError` if definitions disagree. */
export function convertedKinds(plans: readonly Plan[]): DetailedKind[] {
  return [...definitionsByCrd(plans).values()].flatMap(([first, ...others]) => {
    if (!first || !hasVersions(first)) return [];
    checkAgainstVersions(first, others);
    return [first];
  });
}

/** Spelled as the API server stores it, so that the two can be compared. */
export function conversionFor(kind: DetailedKind, address: WebhookAddress, caBundle?: string): ConversionSettings {
  const path = conversionPath(kind);
  const place = "url" in address ? { url: address.url + path } : { service: { ...address.service, path } };
  const clientConfig = { ...place, ...(caBundle && { caBundle }) };
  return { strategy: "Webhook", webhook: { conversionReviewVersions: ["v1"], clientConfig } };
}

/** Whether `reckon webhook` has anything to serve for these controllers. */
export function needsWebhook(plans: readonly Plan[]): boolean {
  return plans.some(({ definition }) => definition.webhooks?.length) || convertedKinds(plans).length > 0;
}
