import { readdirSync, readFileSync } from "node:fs";
import { parse } from "yaml";
import { hasVersions, versionsOf } from "../../core/controller/conversion.js";
import { objectSchema } from "../../core/controller/object-schema.js";
import { UsageError } from "../../platform/usage-error.js";
import type { Config } from "../../runtime/config/config.js";
import type { DetailedKind } from "../../sdk/kind-details.js";
import { groupOf } from "../../sdk/kind.js";
import { jsonEqual } from "../../sdk/merge-patch.js";
import { conversionFor, UNREGISTERED } from "./conversions.js";
import { crdVersion, withAcceptedSelectors, type CrdVersion } from "./crd-version.js";
import type { Manifest } from "./manifest.js";
import { checkAgainstVersions, crdName, definitionsByCrd, twoVersionsError } from "./own-kinds.js";
import { partsOf } from "./parts.js";
import type { WebhookAddress } from "./registration.js";

/** The limit on an object's annotations, one of which holds all of it after a client-side `kubectl apply`. */
const LARGEST_APPLIED_BYTES = 256 * 1024;
const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

/** The first definition gives the stored version. Without `versions`, others may add versions of the same shape. */
function versionEntries(first: DetailedKind, others: readonly DetailedKind[]): CrdVersion[] {
  if (hasVersions(first)) {
    checkAgainstVersions(first, others);
    return versionsOf(first).map((version) => crdVersion(first, version, !version.further));
  }
  const kinds = [first, ...others].filter(
    (kind, at, all) => all.findIndex(({ apiVersion }) => apiVersion === kind.apiVersion) === at,
  );
  const different = kinds.slice(1).find((kind) => !jsonEqual(objectSchema(kind), objectSchema(first)));
  if (different) throw twoVersionsError(first, different);
  return kinds.map((kind) => crdVersion(kind, versionsOf(kind)[0], kind === first));
}

function crdOf(first: DetailedKind, others: readonly DetailedKind[], webhook: WebhookAddress): Manifest {
  const { kind, plural, shortNames = [], categories = [] } = first;
  try {
    return {
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: crdName(first) },
      spec: {
        group: groupOf(first.apiVersion),
        scope: first.namespaced ? "Namespaced" : "Cluster",
        names: {
          kind,
          plural,
          singular: kind.toLowerCase(),
          ...(shortNames.length > 0 && { shortNames }),
          ...(categories.length > 0 && { categories }),
        },
        ...(hasVersions(first) && { conversion: conversionFor(first, webhook) }),
        versions: withAcceptedSelectors(first, versionEntries(first, others)),
      },
    };
  } catch (cause) {
    if (cause instanceof UsageError) throw cause;
    const fix = "Simplify it, or set `external: true` on the kind and write its CRD yourself.";
    throw new UsageError(`The schema of ${kind} gives no CRD: ${(cause as Error).message}. ${fix}`, { cause });
  }
}

function upstreamCrds(): Manifest[] {
  const folder = new URL(
    import.meta.url.endsWith(".ts") ? "../../../deploy/crds/" : "../../../../deploy/crds/",
    import.meta.url,
  );
  const files = readdirSync(folder).filter((file) => file.endsWith(".yaml") && !file.startsWith("kustomization"));
  return files.sort().map((file) => parse(readFileSync(new URL(file, folder), "utf8")) as Manifest);
}

export interface CrdOptions {
  /** Also the small stand-ins for the upstream kinds that the configured built-ins use. */
  readonly upstream?: boolean;
  /** Only for the controllers on this cluster. */
  readonly cluster?: string;
  /** Where conversions go. Default: nowhere, until `reckon webhook` registers. */
  readonly webhook?: WebhookAddress;
}

/** The CRDs of the author's own kinds. They carry no installation's labels, so that pruning never deletes their objects. */
export function crdsFor({ plans: all }: Pick<Config, "plans">, options: CrdOptions = {}): Manifest[] {
  const { upstream, cluster, webhook = UNREGISTERED } = options;
  const plans = all.flatMap(partsOf).filter((plan) => cluster === undefined || plan.cluster === cluster);
  const standIns = upstream ? upstreamCrds() : [];
  return [...definitionsByCrd(plans)].flatMap(([name, [first, ...others]]) =>
    first ? crdOf(first, others, webhook) : standIns.filter(({ metadata }) => metadata.name === name),
  );
}

/** One warning for each CRD that a client-side `kubectl apply` cannot hold. */
export function sizeWarnings(manifests: readonly Manifest[]): string[] {
  return manifests.flatMap((manifest) => {
    if (manifest.kind !== "CustomResourceDefinition") return [];
    // kubectl writes it with empty annotations and a line end, and Go's JSON escapes these three characters.
    const applied = JSON.stringify({ ...manifest, metadata: { ...manifest.metadata, annotations: {} } });
    const bytes = Buffer.byteLength(`${LAST_APPLIED}${applied.replace(/[<>&]/g, "\\u0000")}\n`);
    if (bytes <= LARGEST_APPLIED_BYTES) return [];
    return [
      `The CRD ${manifest.metadata.name} takes ${Math.ceil(bytes / 1024)} KiB, and \`kubectl apply\` can hold 256. ` +
        "Use `kubectl apply --server-side`, or shorten its schemas' descriptions.",
    ];
  });
}
