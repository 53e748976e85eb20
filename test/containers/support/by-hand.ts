// Starts a node with the images, and keeps it until Ctrl-C. See ../up.js.
import { once } from "node:events";
import { parseArgs } from "node:util";
import { RECKON_MAIN } from "../../../libs/tooling/stack/index.js";
import { ROOT } from "../../support/package.js";
import { run } from "./command.js";
import { reckonImage } from "./images.js";
import { loadImagesOf } from "./install.js";
import { startNode } from "./node.js";
import { newProject } from "./project.js";

const { values } = parseArgs({ options: { ipv6: { type: "boolean" }, project: { type: "boolean" } } });
const project = values.project ? await newProject() : undefined;
const image = await (project?.image() ?? reckonImage());
const config = project ? `${project.folder}/reckon.yaml` : `${ROOT}/deploy/built-ins/reckon.yaml`;
const flags = [`--config=${config}`, `--image=${image}`, "--namespace=reckon", "--create-namespace"];

const node = await startNode({ family: values.ipv6 ? "IPv6" : "IPv4" });
try {
  await loadImagesOf(node, await run(process.execPath, [RECKON_MAIN, "manifests", ...flags]));
  console.log(`export KUBECONFIG=${node.kubeconfig} PATH='${node.env.PATH}'`);
  console.log(`# The node has the images for: reckon manifests ${flags.join(" ")}`);
  console.log(`# Ctrl-C, or kill ${process.pid}, removes it.`);
  await Promise.race(["SIGINT", "SIGTERM"].map((signal) => once(process, signal)));
} finally {
  await node.stop();
}
