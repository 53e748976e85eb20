/** The API server's refusals that a declaration in `writes` answers, and which. */
const ADVICE: readonly (readonly [refusal: RegExp, advice: string])[] = [
  [
    /rolebindings\.rbac\S* "[^"]*" is forbidden: .* RBAC permissions not currently held/,
    "Name the role under `bind` in the binding's entry in `writes`",
  ],
  [
    /roles\.rbac\S* "[^"]*" is forbidden: .*(RBAC permissions not currently held|to use the aggregationRule)/,
    "Add `escalate: true` to the role's entry in `writes`",
  ],
  [/cannot set an ownerRef on a resource you can't delete/, 'Add "delete" to the child\'s `verbs` in `writes`'],
  [
    /cannot set blockOwnerDeletion if an ownerReference refers/,
    'List the owner\'s kind in `writes`, with "finalizers" among its `subresources`',
  ],
];

/** A failure's message, after the fix if one is known. The fix comes first, since the message may run over many lines. */
export function withAdvice(message: string): string {
  const advice = ADVICE.find(([refusal]) => refusal.test(message))?.[1];
  return advice ? `The writer lacks a right. ${advice}, and apply the manifests again. ${message}` : message;
}
