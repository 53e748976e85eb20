import { mkdir, readdir } from "node:fs/promises";
import { basename, join } from "node:path";
import { type Program, type Source, locate, runStep, searchPath } from "./source.js";

const CONDA_PACKAGES: Partial<Record<Program, string>> = {
  etcd: "etcd",
  "kube-apiserver": "kubernetes-server=1.34",
  "kube-controller-manager": "kubernetes-server=1.34",
  kubectl: "kubernetes-client=1.34",
};

function condaForge(tool: string): Source {
  return {
    name: `conda-forge (${basename(tool)})`,
    offers: Object.keys(CONDA_PACKAGES) as Program[],
    async fetch(programs, scratch) {
      const prefix = join(scratch, "env");
      const packages = new Set(programs.flatMap((program) => CONDA_PACKAGES[program] ?? []));
      await runStep(tool, [
        "create",
        "-y",
        "-q",
        "-p",
        prefix,
        "--override-channels",
        "-c",
        "conda-forge",
        ...packages,
      ]);
      return [join(prefix, "bin")];
    },
  };
}

function debian(aptGet: string, dpkg: string): Source {
  return {
    name: "the system's packages (apt-get download)",
    offers: ["nats-server"],
    async fetch(_programs, scratch, report) {
      const download = (flags: string[]): Promise<void> =>
        runStep(aptGet, [...flags, "download", "nats-server"], { cwd: scratch });
      await download([]).catch(async () => {
        // The system's lists are missing or stale, and only root may refresh them, so apt gets lists of its own.
        report("fetching package lists");
        const [lists, cache] = [join(scratch, "lists"), join(scratch, "cache")];
        await mkdir(join(lists, "partial"), { recursive: true });
        await mkdir(join(cache, "archives", "partial"), { recursive: true });
        const flags = ["-o", `Dir::State::Lists=${lists}`, "-o", `Dir::Cache=${cache}`];
        // One broken repository fails the update even though the list that matters arrived.
        const updateError = await runStep(aptGet, [...flags, "update"]).catch((error: unknown) => error);
        await download(flags).catch((error: unknown) => Promise.reject(updateError ?? error));
      });
      const archive = (await readdir(scratch)).find((name) => name.endsWith(".deb"));
      if (!archive) throw new Error("apt-get downloaded no package");
      const root = join(scratch, "root");
      await runStep(dpkg, ["-x", join(scratch, archive), root]);
      return [join(root, "usr", "sbin"), join(root, "usr", "bin")];
    },
  };
}

/** The package managers that are present. None needs root, and none installs anything system-wide. */
export function packageManagers(env: NodeJS.ProcessEnv): Source[] {
  const onPath = (name: string): string | undefined => locate(name, searchPath(env));
  // A shell set up for conda has a function by that name, and the program's path in one of these variables.
  const condas = [...["micromamba", "mamba", "conda"].map(onPath), env.MAMBA_EXE, env.CONDA_EXE];
  const [aptGet, dpkg] = [onPath("apt-get"), onPath("dpkg")];
  return [
    ...[...new Set(condas)].flatMap((tool) => (tool ? [condaForge(tool)] : [])),
    ...(aptGet && dpkg ? [debian(aptGet, dpkg)] : []),
  ];
}
