// Loaded into a service with --import. On SIGUSR2 it collects garbage and prints what is still held.
process.on("SIGUSR2", () => {
  globalThis.gc?.();
  globalThis.gc?.();
  const { heapUsed, external } = process.memoryUsage();
  console.error(JSON.stringify({ msg: "Heap probe", retainedMb: (heapUsed + external) / 1e6 }));
});
