import { createHash } from "node:crypto";
import { z } from "zod";

/** One list-and-watch: a kind in a cluster, perhaps narrowed. Controllers with equal sources share one. */
export const sourceSchema = z.object({
  id: z.string(),
  cluster: z.string(),
  apiVersion: z.string(),
  kind: z.string(),
  plural: z.string(),
  namespaced: z.boolean(),
  namespace: z.string().optional(),
  selector: z.string().optional(),
});
export type Source = z.infer<typeof sourceSchema>;

export function defineSource(source: Omit<Source, "id">): Source {
  const { cluster, apiVersion, plural, namespace = "", selector = "" } = source;
  const hash = createHash("sha256").update(JSON.stringify([cluster, apiVersion, plural, namespace, selector]));
  return { id: `${plural}-${hash.digest("hex").slice(0, 10)}`, ...source };
}

/** For people: `pods in kube-system with app=web (cluster target)`. */
export function describeSource({ cluster, apiVersion, plural, namespace, selector }: Source): string {
  return [
    apiVersion.includes("/") ? `${plural}.${apiVersion.split("/")[0]}` : plural,
    namespace && `in ${namespace}`,
    selector && `with ${selector}`,
    cluster !== "default" && `(cluster ${cluster})`,
  ]
    .filter(Boolean)
    .join(" ");
}

export function isSecret(type: { readonly apiVersion: string; readonly kind: string }): boolean {
  return type.apiVersion === "v1" && type.kind === "Secret";
}
