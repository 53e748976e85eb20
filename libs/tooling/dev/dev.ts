import { dirname, join, relative, resolve } from "node:path";
import { linkedAbort } from "../../platform/abort.js";
import { messageOf } from "../../platform/error-message.js";
import { UsageError } from "../../platform/usage-error.js";
import type { ClusterSettings } from "../../runtime/config/schema.js";
import { interruption, readManifests, scratchFolder } from "../stack/index.js";
import { loadProject } from "./load-project.js";
import type { Project, ProjectRequest } from "./project.js";
import { Saves, sourcesIn } from "./saves.js";
import { givenClusters, localServers } from "./servers.js";
import { complain, say, Session } from "./session.js";

export interface DevOptions {
  readonly config: string;
  /** Absent for the local stack. */
  readonly cluster?: ClusterSettings;
  /** Files and folders of objects to apply. */
  readonly manifests: readonly string[];
  /** How many local clusters each fleet gets. */
  readonly fleetSize: number;
  readonly port: number;
  readonly verbose: boolean;
}

/** Runs the project again after each save, until `stopping` aborts. Only the first attempt may fail the command. */
async function follow(
  session: Session,
  request: ProjectRequest,
  first: Project,
  saves: Saves,
  around: Surroundings,
  stopping: AbortSignal,
): Promise<void> {
  let project = first;
  for (let round = 0; !stopping.aborted; round++) {
    const superseded = linkedAbort(stopping);
    let loaded = round === 0;
    const attempt = async (): Promise<void> => {
      if (!loaded) project = await loadProject(request, superseded.signal);
      saves.include(project.files);
      loaded = true;
      await session.run(project, superseded.signal);
    };
    let fatal: unknown;
    const attempted = attempt().catch((error: unknown) => {
      if (round === 0 && error instanceof UsageError) superseded.abort((fatal = error));
      if (superseded.signal.aborted) return;
      complain(messageOf(error));
      say(loaded ? "Save a file to try again." : "The last code that loaded stays in use. Save a file to try again.");
    });
    // Code that does not load has no list of imports, so any source file may be the one that mends it.
    const watched = (): string[] => [...project.files, ...around.manifests(), ...(loaded ? [] : around.sources())];
    const saved = await saves.next(watched, superseded.signal);
    superseded.abort();
    await attempted;
    if (fatal) throw fatal;
    saves = new Saves([...project.files, ...around.manifests(), ...around.sources()]);
    if (saved) say(`${relative(".", saved)} changed. Reloading`);
  }
}

interface Surroundings {
  manifests(): string[];
  sources(): string[];
}

export async function develop({ config, cluster, port, verbose, ...options }: DevOptions): Promise<void> {
  const manifests = options.manifests.map((path) => resolve(path));
  const around: Surroundings = {
    manifests: () => manifests.flatMap((path) => (/\.(ya?ml|json)$/.test(path) ? [path] : sourcesIn(path))),
    sources: () => sourcesIn(dirname(resolve(config))),
  };
  const saves = new Saves([...around.manifests(), ...around.sources()]);
  const folder = scratchFolder("reckon-dev");
  const request = { config, cluster, copy: join(folder.path, "reckon.yaml") };
  const project = await loadProject(request);
  await readManifests(manifests).catch((cause: unknown) => {
    throw new UsageError(`--apply: ${messageOf(cause)}`, { cause });
  });

  if (!cluster) say("Starting etcd, kube-apiserver, kube-controller-manager and nats-server");
  const servers = await (cluster ? givenClusters(cluster, say) : localServers(options.fleetSize, say));
  const session = new Session({
    servers,
    folder: folder.path,
    config: request.copy,
    local: !cluster,
    manifests,
    port,
    verbose,
  });
  try {
    await follow(session, request, project, saves, around, interruption());
  } finally {
    await session.stop();
    await Promise.all([servers.stop(), folder.remove()]);
  }
}
