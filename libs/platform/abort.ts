/**
 * Listens to `signal` until `until` aborts. Node's own `signal` option holds the removal weakly, so after a garbage
 * collection the listener can stay for good.
 */
export function onAbort(signal: AbortSignal, until: AbortSignal, listener: () => void): void {
  if (until.aborted) return;
  signal.addEventListener("abort", listener, { once: true });
  until.addEventListener("abort", () => signal.removeEventListener("abort", listener), { once: true });
}

/** A controller that also aborts with its parents. Abort it when done, or they keep it alive. */
export function linkedAbort(...parents: AbortSignal[]): AbortController {
  const controller = new AbortController();
  for (const parent of parents) {
    if (parent.aborted) controller.abort(parent.reason);
    else onAbort(parent, controller.signal, () => controller.abort(parent.reason));
  }
  return controller;
}

export function aborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) =>
    signal.aborted ? resolve() : signal.addEventListener("abort", () => resolve(), { once: true }),
  );
}
