/** A controller that also aborts with its parents. Abort it when done, or they keep it alive. */
export function linkedAbort(...parents: AbortSignal[]): AbortController {
  const controller = new AbortController();
  for (const parent of parents) {
    if (parent.aborted) controller.abort(parent.reason);
    else
      parent.addEventListener("abort", () => controller.abort(parent.reason), {
        once: true,
        signal: controller.signal,
      });
  }
  return controller;
}

export function aborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) =>
    signal.aborted ? resolve() : signal.addEventListener("abort", () => resolve(), { once: true }),
  );
}
