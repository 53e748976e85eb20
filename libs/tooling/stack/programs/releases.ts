import { createHash } from "node:crypto";
import { open, readdir } from "node:fs/promises";
import { join } from "node:path";
import { type Source, runStep } from "./source.js";

/** Where the makers publish their archives. Platforms are named as Go names them. */
export interface Releases {
  envtest: { baseUrl: string; version: string; sha512: Partial<Record<string, string>> };
  nats: { baseUrl: string; version: string };
}

export const OFFICIAL_RELEASES: Releases = {
  envtest: {
    baseUrl: "https://github.com/kubernetes-sigs/controller-tools/releases/download",
    version: "v1.34.1",
    // From envtest-releases.yaml in kubernetes-sigs/controller-tools.
    sha512: {
      "darwin-amd64":
        "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
      "darwin-arm64":
        "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
      "linux-amd64":
        "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
      "linux-arm64":
        "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
    },
  },
  nats: { baseUrl: "https://github.com/nats-io/nats-server/releases/download", version: "v2.10.29" },
};

export const PLATFORM = `${process.platform}-${process.arch === "x64" ? "amd64" : process.arch}`;

async function get(url: string): Promise<Response> {
  const response = await fetch(url).catch((error: Error) => {
    throw new Error(`cannot reach ${url}: ${((error.cause as Error | undefined) ?? error).message}`, { cause: error });
  });
  if (response.ok) return response;
  await response.body?.cancel();
  throw new Error(`${url} answered ${response.status}`);
}

/** Downloads a .tar.gz and, only if its checksum is right, unpacks it. Returns the folders that it held. */
async function unpack(
  url: string,
  checksum: { algorithm: "sha256" | "sha512"; hex: string },
  scratch: string,
  report: (detail: string) => void,
): Promise<string[]> {
  const megabytes = (bytes: number): string => (bytes / 1e6).toFixed(0);
  const response = await get(url);
  const totalBytes = Number(response.headers.get("content-length"));
  const hash = createHash(checksum.algorithm);
  const archive = join(scratch, "archive.tar.gz");
  const file = await open(archive, "w");
  try {
    let bytes = 0;
    for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
      hash.update(chunk);
      await file.appendFile(chunk);
      bytes += chunk.length;
      report(`${megabytes(bytes)}${totalBytes ? ` of ${megabytes(totalBytes)}` : ""} MB`);
    }
  } catch (cause) {
    throw new Error(`the download of ${url} broke off: ${(cause as Error).message}`, { cause });
  } finally {
    await file.close();
  }
  const actual = hash.digest("hex");
  if (actual !== checksum.hex) {
    throw new Error(`${url} has the wrong checksum: its ${checksum.algorithm} is ${actual}, not ${checksum.hex}`);
  }
  await runStep("tar", ["-xzf", archive, "-C", scratch]);
  return (await readdir(scratch, { recursive: true })).map((entry) => join(scratch, entry));
}

export function releaseArchives({ envtest, nats }: Releases): Source[] {
  return [
    {
      name: `the Kubernetes project's envtest ${envtest.version} archive`,
      offers: ["etcd", "kube-apiserver", "kubectl"],
      async fetch(_programs, scratch, report) {
        const hex = envtest.sha512[PLATFORM];
        if (!hex) throw new Error(`there is none for ${PLATFORM}`);
        const url = `${envtest.baseUrl}/envtest-${envtest.version}/envtest-${envtest.version}-${PLATFORM}.tar.gz`;
        return unpack(url, { algorithm: "sha512", hex }, scratch, report);
      },
    },
    {
      name: `the NATS project's ${nats.version} archive`,
      offers: ["nats-server"],
      async fetch(_programs, scratch, report) {
        const release = `${nats.baseUrl}/${nats.version}`;
        const name = `nats-server-${nats.version}-${PLATFORM}.tar.gz`;
        const sums = (await (await get(`${release}/SHA256SUMS`)).text()).split("\n");
        const hex = sums.map((line) => line.trim().split(/\s+\*?/)).find(([, file]) => file === name)?.[0];
        if (!hex) throw new Error(`${release}/SHA256SUMS does not list ${name}`);
        return unpack(`${release}/${name}`, { algorithm: "sha256", hex }, scratch, report);
      },
    },
  ];
}
