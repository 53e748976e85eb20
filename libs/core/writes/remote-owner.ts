// An owner reference cannot leave its cluster: the garbage collector there would not find the owner, and would delete the
// child. So such a child names its owner in an annotation, and the owner has a finalizer until those children are gone.
import { z } from "zod";
import type { Write } from "../../protocol/write.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import { controllerOf, type KubeObject } from "../../sdk/object.js";

export const OWNER_ANNOTATION = "kube-reckon/owner";
/** For selectors. */
export const OWNER_LABEL = "kube-reckon/owner-uid";

export const remoteFinalizer = (controller: string): string => `children.kube-reckon/${controller}`;

/** Whether it leaves its object without this controller's finalizer for children in other clusters. */
export function releasesOwner(controller: string, write: Write): boolean {
  const finalizers = write.verb === "patch" && fieldOf(fieldOf(write.body, "metadata"), "finalizers");
  return Array.isArray(finalizers) && !finalizers.includes(remoteFinalizer(controller));
}

const ownerSchema = z.object({
  apiVersion: z.string(),
  kind: z.string(),
  /** Absent for the controller's own. */
  cluster: z.string().optional(),
  namespace: z.string().optional(),
  name: z.string(),
  uid: z.string(),
});
export type AnyOwner = z.infer<typeof ownerSchema>;

export function describeRemoteOwner({ apiVersion, kind, metadata }: KubeObject): string {
  const { cluster, namespace, name, uid } = metadata;
  return JSON.stringify({ apiVersion, kind, cluster, namespace, name, uid });
}

/**
 * The controller owner, in whichever cluster. A reference wins over the annotation, which some controllers copy from
 * an object to its own children.
 */
export function ownerOf(child: KubeObject): (AnyOwner & { readonly remote: boolean }) | undefined {
  const { annotations, cluster, namespace } = child.metadata;
  const reference = controllerOf(child);
  if (reference) return { ...reference, cluster, namespace, remote: false };
  const text = annotations?.[OWNER_ANNOTATION];
  try {
    return text === undefined ? undefined : { ...ownerSchema.parse(JSON.parse(text)), remote: true };
  } catch {
    return undefined;
  }
}

export function ownerUidOf(child: KubeObject): string | undefined {
  return controllerOf(child)?.uid ?? ownerOf(child)?.uid;
}
