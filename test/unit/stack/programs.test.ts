import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { SERVER_PROGRAMS, findPrograms, scratchFolder } from "../../../libs/tooling/stack/index.js";
import { PLATFORM } from "../../../libs/tooling/stack/programs/releases.js";

const ENVTEST = `/envtest-v1/envtest-v1-${PLATFORM}.tar.gz`;
const NATS_NAME = `nats-server-v2-${PLATFORM}`;
const NATS = `/v2/${NATS_NAME}.tar.gz`;

let folder, server, served, requests, options, progress, breakOff;
const at = (path) => join(folder.path, path);
const digest = (algorithm, bytes) => createHash(algorithm).update(bytes).digest("hex");
const run = (path) => execFileSync(path, { encoding: "utf8" }).trim();
const cached = () => readdirSync(at(`cache/programs-v1/${PLATFORM}`)).sort();

function script(path, body) {
  mkdirSync(dirname(at(path)), { recursive: true });
  writeFileSync(at(path), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
}

function archive(root, names) {
  for (const name of names) script(`archive/${root}/${name}`, `echo ${name} from an archive`);
  return execFileSync("tar", ["-czf", "-", "-C", at("archive"), root]);
}

beforeEach(async () => {
  folder = scratchFolder("reckon-test");
  [requests, progress, breakOff] = [[], [], false];
  served = {
    [ENVTEST]: archive("controller-tools/envtest", ["etcd", "kube-apiserver", "kubectl"]),
    [NATS]: archive(NATS_NAME, ["nats-server"]),
  };
  served["/v2/SHA256SUMS"] =
    `${"0".repeat(64)}  other.zip\r\n${digest("sha256", served[NATS])}  ${NATS_NAME}.tar.gz\r\n`;
  server = createServer((request, response) => {
    requests.push(request.url);
    const body = served[request.url];
    if (!body) return response.writeHead(404).end();
    if (breakOff) return response.write(body.slice(0, 20), () => response.destroy());
    response.end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const baseUrl = `http://127.0.0.1:${server.address().port}`;
  options = {
    env: { PATH: at("path"), KUBEBUILDER_ASSETS: at("assets"), RECKON_CACHE: at("cache") },
    onProgress: (message) => progress.push(message),
    releases: {
      envtest: { baseUrl, version: "v1", sha512: { [PLATFORM]: digest("sha512", served[ENVTEST]) } },
      nats: { baseUrl, version: "v2" },
    },
  };
});

afterEach(async () => {
  server.close().closeAllConnections();
  await folder.remove();
});

test("prefers KUBEBUILDER_ASSETS to PATH, and PATH to the cache, and then says nothing", async () => {
  script("assets/etcd", "echo assets");
  for (const name of ["etcd", "kube-apiserver"]) script(`path/${name}`, "echo path");
  for (const name of SERVER_PROGRAMS) script(`cache/programs-v1/${PLATFORM}/${name}`, "echo cache");
  expect(Object.values(await findPrograms(SERVER_PROGRAMS, options)).map(run)).toEqual(["assets", "path", "cache"]);
  expect([...requests, ...progress]).toEqual([]);
});

test("NATS_SERVER picks the nats-server, by path or by name, and must name a program", async () => {
  script("assets/nats-server", "echo assets");
  script("path/nats-next", "echo next");
  writeFileSync(at("notes.txt"), "");
  const find = (NATS_SERVER) => findPrograms(["nats-server"], { ...options, env: { ...options.env, NATS_SERVER } });
  for (const value of [at("path/nats-next"), "nats-next"]) expect(run((await find(value))["nats-server"])).toBe("next");
  expect(run((await find(""))["nats-server"])).toBe("assets");
  for (const value of [at("absent"), at("path"), at("notes.txt"), "absent"])
    await expect(find(value)).rejects.toThrow(`NATS_SERVER is "${value}", which is no program`);
  await expect(find("nats://me:secret@host")).rejects.toThrow(/^NATS_SERVER is a URL, which belongs in NATS_URL/);
});

test("prefers a package manager to the archives, and asks it for conda-forge alone", async () => {
  const create = `mkdir -p "$5/bin"; printf '#!/bin/sh\\necho conda' > "$5/bin/etcd"; chmod +x "$5/bin/etcd"`;
  script("path/micromamba", `echo "$@" > "${at("args")}"; ${create}`);
  expect(run((await findPrograms(["etcd"], options)).etcd)).toBe("conda");
  expect(readFileSync(at("args"), "utf8")).toContain("--override-channels -c conda-forge etcd");
  expect(requests).toEqual([]);
});

test("gives apt lists of its own when the system has none", async () => {
  script(
    "path/apt-get",
    `case "$*" in *Lists=*update) touch "${at("updated")}";; *Lists=*download*) touch n.deb;; *) exit 100;; esac`,
  );
  const server = `"$3/usr/sbin/nats-server"`;
  script("path/dpkg", `mkdir -p "$3/usr/sbin"; printf '#!/bin/sh\\necho apt' > ${server}; chmod +x ${server}`);
  expect(run((await findPrograms(["nats-server"], options))["nats-server"])).toBe("apt");
  expect(readdirSync(folder.path)).toContain("updated");
});

test("falls back to the archives when a package manager fails, and downloads each only once", async () => {
  script("path/conda", "echo no network; exit 1");
  const found = await findPrograms(SERVER_PROGRAMS, options);
  expect(Object.values(found).map(run)).toEqual(SERVER_PROGRAMS.map((name) => `${name} from an archive`));
  expect(progress.join("\n")).toContain("no network");
  expect(await findPrograms(SERVER_PROGRAMS, options)).toEqual(found);
  expect(requests).toEqual([ENVTEST, "/v2/SHA256SUMS", NATS]);
});

test.each([
  ["etcd", ENVTEST],
  ["nats-server", NATS],
])("refuses an archive of %s with the wrong checksum", async (program, path) => {
  served[path] = archive("other", [program]);
  await expect(findPrograms([program], options)).rejects.toThrow("wrong checksum");
  expect(cached()).toEqual([]);
});

test("an interrupted download leaves nothing, and the next one succeeds", async () => {
  breakOff = true;
  await expect(findPrograms(["etcd"], options)).rejects.toThrow("broke off");
  expect(cached()).toEqual([]);
  breakOff = false;
  expect(run((await findPrograms(["etcd"], options)).etcd)).toBe("etcd from an archive");
});

test("several callers may fill the cache at once", async () => {
  const results = await Promise.all([1, 2, 3].map(() => findPrograms(SERVER_PROGRAMS, options)));
  for (const found of results) expect(run(found.etcd)).toBe("etcd from an archive");
  expect(cached()).toEqual([...SERVER_PROGRAMS]);
});

test("when everything fails, says what was tried and what to install", async () => {
  served = {};
  await expect(findPrograms(SERVER_PROGRAMS, options)).rejects.toThrow(
    /etcd, kube-apiserver, nats-server.*answered 404.*KUBEBUILDER_ASSETS.*brew install nats-server/s,
  );
});
