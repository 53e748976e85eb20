// `npm start`: a narrated tour on real servers, which then stay up. With `--exit` it ends after the tour.
import { aborted, linkedAbort } from "../libs/platform/abort.js";
import { messageOf } from "../libs/platform/error-message.js";
import { printable } from "../libs/runtime/host/logger.js";
import { paint } from "../libs/runtime/host/paint.js";
import { exportLine, interruption } from "../libs/tooling/stack/index.js";
import { describeExit } from "../libs/tooling/stack/process.js";
import { CONFIG, startInstallation, type Installation } from "./installation.js";
import { giveTour, heading } from "./tour.js";

const INTRODUCTION = `
   kube-apiserver → watcher → ${paint("cyan", "events")} → reconciler → ${paint("magenta", "decisions")} → writer → ${paint("yellow", "writes")}

   Everything runs on loopback, in temporary folders. Your own kubeconfig and cluster are not touched.`;

function invite({ stack, consoleUrl }: Installation): void {
  heading("Your turn.", `The console is at ${consoleUrl}, and in another terminal:`);
  console.log(`
   ${exportLine(stack.env)}
   kubectl edit website hello
   npx reckon history website/hello
   npx reckon tail
   npx reckon replay --config ${CONFIG}

   docs/tutorial.md shows how to write a controller. Ctrl-C stops everything.`);
}

async function main(exitAfterTour: boolean): Promise<number> {
  heading("Reckon", "runs Kubernetes controllers on an event log");
  console.log(INTRODUCTION);
  const installation = await startInstallation();
  const interrupted = interruption();
  const over = linkedAbort(interrupted);
  for (const [name, service] of installation.services) {
    void service.exited.then((exit) => over.abort(new Error(`The ${name} ${describeExit(exit)}.`)));
  }
  console.log(`   The console is at ${paint("bold", installation.consoleUrl)}`);
  try {
    await giveTour(installation, over.signal);
    if (exitAfterTour) heading("Every step converged.");
    else {
      invite(installation);
      await aborted(over.signal);
      if (!interrupted.aborted) throw over.signal.reason;
    }
    return 0;
  } catch (error) {
    if (interrupted.aborted) return 130;
    for (const [name, service] of installation.services)
      console.error(`\nThe end of the ${name}'s log:\n${printable(service.tail(5))}`);
    throw error;
  } finally {
    await installation.stop();
  }
}

const flags = process.argv.slice(2);
if (flags.some((flag) => flag !== "--exit")) {
  console.error("Usage: npm start [-- --exit]");
  process.exit(2);
}
// A reader such as `head` may close the pipe early. The stack's watchdog then cleans up.
process.stdout.on("error", () => process.exit(1));
process.exitCode = await main(flags.length > 0).catch((error: unknown) => {
  console.error(printable(`\nThe tour failed: ${messageOf(error)}`));
  return 1;
});
process.stdout.write("", () => process.exit());
