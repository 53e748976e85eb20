// Loaded into a service with --import, and so into each of its threads. On SIGUSR2 every thread collects garbage, and
// the main one prints what they still hold together.
import { BroadcastChannel, isMainThread, type Worker } from "node:worker_threads";

function retainedMb(): number {
  globalThis.gc?.();
  globalThis.gc?.();
  const { heapUsed, external } = process.memoryUsage();
  return (heapUsed + external) / 1e6;
}

const channel = new BroadcastChannel("heap probe");
channel.unref();

if (isMainThread) {
  const threads = new Set<Worker>();
  process.on("worker", (thread) => threads.add(thread.once("exit", () => threads.delete(thread))));
  process.on("SIGUSR2", () => {
    const shares: number[] = [];
    const add = (share: number): void => {
      if (shares.push(share) <= threads.size) return;
      const total = shares.reduce((sum, one) => sum + one);
      console.error(JSON.stringify({ msg: "Heap probe", retainedMb: total, threads: shares.length }));
    };
    channel.onmessage = (message) => add((message as { data: number }).data);
    channel.postMessage("probe");
    add(retainedMb());
  });
} else {
  channel.onmessage = (message) => {
    if ((message as { data: unknown }).data === "probe") channel.postMessage(retainedMb());
  };
}
