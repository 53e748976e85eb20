// The tutorial's project on a node, and ways to drive and observe it.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished } from "vitest";
import { startProcess } from "../../../libs/tooling/stack/index.js";
import { ROOT } from "../../support/package.js";
import type { ClusterNode } from "./node.js";
import { newProject } from "./project.js";

export const TUTORIAL = readFileSync(join(ROOT, "docs/tutorial.md"), "utf8");
export const IMAGE = "registry.example.com/shop:1";

export async function tutorialProject() {
  const project = await newProject();
  for (const [, text, path] of TUTORIAL.matchAll(/^```(?:ts|yaml)\n((?:\/\/|#) (\S+)\n[^]*?)^```/gm))
    writeFileSync(join(project.folder, path), text);
  return project;
}

export const site = (name: string, spec = {}) => ({
  apiVersion: "example.com/v1",
  kind: "Website",
  metadata: { name, namespace: "default" },
  spec: { html: name, ...spec },
});

/** Without the footer, if the sample has made one. */
export async function pagesOn({ api }: ClusterNode) {
  const pages = await api.list("v1", "ConfigMap", "default");
  return Object.fromEntries(
    pages.map(({ metadata, data }) => [metadata.name, data?.["index.html"]?.replace("<hr>", "")]),
  );
}

/** Gives these sites this text, and waits until their pages have it. */
export async function publish(node: ClusterNode, names: string[], html: string) {
  await Promise.all(names.map((name) => node.api.apply(site(name, { html }))));
  await expect.poll(() => pagesOn(node)).toMatchObject(Object.fromEntries(names.map((name) => [name, html])));
}

/** The variables with which a command reaches the NATS of `shop`, for the current test, as docs/deploy.md has it. */
export async function busOf(node: ClusterNode, target: string, password?: string) {
  const forward = startProcess("kubectl", ["port-forward", "-n", "shop", target, ":4222"], { env: node.env });
  onTestFinished(() => forward.kill());
  const [address] = /127\.0\.0\.1:\d+/.exec(await forward.waitForLine(/Forwarding from 127/));
  return { ...node.env, NATS_URL: `nats://${password ? `reckon:${password}@` : ""}${address}` };
}

export async function passwordOn(node: ClusterNode) {
  return atob(await node.kubectl(["get", "secret/shop-nats", "-n", "shop", "--output=jsonpath={.data.password}"]));
}

const EDIT_EVERY_MS = 50;

/**
 * Edits the sites in turn, 20 times a second, while `disturb` runs. An edit waits from its answer until the page has its
 * text or a later one. It throws if an edit is refused, or never arrives.
 */
export async function waitsDuring(node: ClusterNode, names: string[], disturb: () => Promise<unknown>) {
  const watching = new AbortController();
  const seen = new Map(names.map((name) => [name, []]));
  const watch = startProcess(
    "kubectl",
    ["get", "configmaps", "-n", "default", "--watch", '--output=jsonpath={.metadata.name} {.data.index\\.html}{"\\n"}'],
    {
      env: node.env,
      onLine(line) {
        const [name, html] = line.split(" ");
        seen.get(name)?.push({ value: Number.parseInt(html), atMs: performance.now() });
      },
    },
  );
  try {
    await expect.poll(() => [...seen.values()].every((one) => one.length > 0)).toBe(true);
    const edits = [];
    const editing = (async () => {
      for (let turn = 0; !watching.signal.aborted; turn++) {
        const [name, value] = [names[turn % names.length], Date.now()];
        const pause = sleep(EDIT_EVERY_MS);
        await node.api.apply(site(name, { html: String(value) }));
        edits.push({ name, value, atMs: performance.now() });
        await pause;
      }
    })();
    await Promise.all([editing, disturb().finally(() => watching.abort())]);
    const arrival = ({ name, value }) => seen.get(name).find((page) => page.value >= value);
    await expect.poll(() => edits.filter((edit) => !arrival(edit))).toEqual([]);
    const waits = edits.map((edit) => ({ ms: Math.round(arrival(edit).atMs - edit.atMs), at: new Date(edit.value) }));
    const worst = waits.reduce((a, b) => (b.ms > a.ms ? b : a));
    return { edits: edits.length, worstMs: worst.ms, worstAt: worst.at };
  } finally {
    watching.abort();
    await watch.kill();
  }
}
