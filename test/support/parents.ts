import { resolve } from "node:path";
import { expect } from "vitest";
import { startApiRelay, WRITES } from "./api-relay.js";
import { idle } from "./idle.js";
import { installationOn } from "./installation.js";
import { openCrd } from "./widgets.js";

const MODULE = resolve(import.meta.dirname, "../fixtures/parent.ts");

const text = { type: "string" };
const condition = {
  type: text,
  status: text,
  reason: text,
  lastTransitionTime: text,
  message: { ...text, maxLength: 32768 },
};
const status = { phase: text, conditions: { type: "array", items: { type: "object", properties: condition } } };

/** Its spec takes anything. Its status has `phase`, and conditions without `observedGeneration`. */
export const PARENT_CRD = openCrd("Parent");
PARENT_CRD.spec.versions[0].schema.openAPIV3Schema.properties = { status: { type: "object", properties: status } };

/** An installation of test/fixtures/parent.ts in a namespace of its own, behind a relay that lists its requests. */
export async function parentsOn(stack, options = {}, names = ["parent"]) {
  const relay = await startApiRelay(stack.kube);
  const installation = installationOn({ env: { ...stack.env, ...relay.env } });
  const { api } = stack.kube;
  const namespace = installation.name;
  await api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } });
  const controllers = names.map((name, index) => {
    const given = JSON.stringify({ namespace, ...[options].flat()[index] });
    return {
      name,
      use: installation.file(
        `${name}.ts`,
        `import make from ${JSON.stringify(MODULE)};\nexport default make(${given});`,
      ),
    };
  });
  installation.configure({ controllers });

  const here = (object) => ({ ...object, metadata: { ...object.metadata, namespace } });
  const ref = (name) => here({ apiVersion: "test.example.com/v1", kind: "Parent", metadata: { name } });
  const rest = () => idle(installation);
  let pokes = 0;
  return {
    ...installation,
    ...{ relay, namespace, here, ref, rest },
    get: (object) => api.get(here(object)),
    put: (name, spec, metadata = {}) =>
      api.create({ ...ref(name), metadata: { ...ref(name).metadata, ...metadata }, spec }),
    /** The writes so far whose path matches, but for those that lost a race with the test's own. */
    writes: (path = /./) =>
      relay
        .calls(WRITES)
        .filter(({ status }) => status !== 409)
        .map(({ line }) => line)
        .filter((line) => path.test(line)),
    /** Makes the Parent run this many times, and waits until nothing more happens. */
    async poke(name, times = 1) {
      for (let left = times; left > 0; left--) {
        const poke = String(++pokes);
        await api.patch(ref(name), { metadata: { annotations: { poke } } });
        await expect.poll(() => installation.seen("run", name).some((run) => run.poke === poke)).toBe(true);
      }
      await rest();
    },
  };
}

export const configMap = (name, data = { a: "1" }, metadata = {}) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  metadata: { name, ...metadata },
  data,
});

export const deployment = (name, pod = {}, container = {}, metadata = {}) => ({
  apiVersion: "apps/v1",
  kind: "Deployment",
  metadata: { name, ...metadata },
  spec: {
    selector: { matchLabels: { app: name } },
    template: {
      metadata: { labels: { app: name } },
      spec: { containers: [{ name: "main", image: "web:1", ...container }], ...pod },
    },
  },
});
