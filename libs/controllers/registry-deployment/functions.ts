import { controlFunction, controlLoop, jsonEqual, type ControlFunction } from "../../sdk/index.js";
import { commonLabels, CONTAINER, imageOf, newDeployment, type Deployment } from "./deployment.js";
import { normalise } from "./normalise.js";
import type { Registry, StringMap } from "./registry.js";
import { pullPolicyOf, type Settings } from "./settings.js";

interface Metadata {
  labels?: StringMap;
  annotations?: StringMap;
}

interface Container {
  name: string;
  image?: string;
  imagePullPolicy?: string;
}

/** The parts of a Deployment that the control functions edit. The copy holds all the others too. */
interface Editable {
  metadata: Metadata;
  spec: {
    replicas?: number;
    template: { metadata?: Metadata; spec: { containers?: Container[]; [mirrored: string]: unknown } };
  };
}

export interface WorkingCopy {
  readonly registry: Registry;
  readonly settings: Settings;
  /** The Deployment as it is stored, if one was found. */
  readonly observed: Deployment | undefined;
  /** The Deployment as it should be. */
  deployment?: Editable;
  /** Set by clean-up: the Deployment to delete. */
  released?: Deployment;
}

const containerOf = ({ deployment }: WorkingCopy, name = CONTAINER): Container | undefined =>
  deployment?.spec.template.spec?.containers?.find((container) => container.name === name);

const lacks = (map: StringMap | undefined, wanted: StringMap | undefined): boolean =>
  Object.entries(wanted ?? {}).some(([key, value]) => map?.[key] !== value);

const deployment = controlFunction({
  describe: () => "Deployment",
  sense: (copy: WorkingCopy) => copy.deployment,
  compare: (current) => current === undefined,
  respond(copy) {
    const start: object = copy.observed ?? newDeployment(copy.registry, copy.settings);
    copy.deployment = structuredClone(start) as Editable;
  },
  cleanup(copy) {
    copy.released = copy.observed;
    return true;
  },
});

const containerName = controlFunction({
  describe: () => "ContainerName",
  sense: (copy: WorkingCopy) => (containerOf(copy) ? undefined : containerOf(copy, copy.registry.metadata.name)),
  compare: (misnamed) => misnamed !== undefined,
  respond(_, misnamed) {
    if (misnamed) misnamed.name = CONTAINER;
  },
});

/** The pod's field is the registry's, whole. */
function mirror(name: string, field: "affinity" | "tolerations" | "imagePullSecrets"): ControlFunction<WorkingCopy> {
  return controlFunction({
    describe: () => name,
    sense: (copy: WorkingCopy) => ({
      pod: copy.deployment?.spec.template.spec,
      wanted: normalise(copy.registry.spec?.deployment?.[field]),
    }),
    compare: ({ pod, wanted }) => pod !== undefined && !jsonEqual(normalise(pod[field]), wanted),
    respond(_, { pod, wanted }) {
      if (pod) pod[field] = wanted;
    },
  });
}

/** The container's field is set if there is a value for it, and left alone if not. */
function containerField(
  name: string,
  field: "image" | "imagePullPolicy",
  valueOf: (copy: WorkingCopy) => string | undefined,
): ControlFunction<WorkingCopy> {
  return controlFunction({
    describe: () => name,
    sense: (copy: WorkingCopy) => ({ container: containerOf(copy), wanted: valueOf(copy) }),
    compare: ({ container, wanted }) => container !== undefined && wanted !== undefined && container[field] !== wanted,
    respond(_, { container, wanted }) {
      if (container) container[field] = wanted;
    },
  });
}

const annotations = controlFunction({
  describe: () => "Annotations",
  sense: (copy: WorkingCopy) => ({
    pod: copy.deployment?.spec.template,
    wanted: copy.registry.spec?.deployment?.metadata?.annotations,
  }),
  compare: ({ pod, wanted }) => lacks(pod?.metadata?.annotations, wanted),
  respond(_, { pod, wanted }) {
    if (pod) pod.metadata = { ...pod.metadata, annotations: { ...pod.metadata?.annotations, ...wanted } };
  },
});

const replicas = controlFunction({
  describe: () => "Replicas",
  sense: (copy: WorkingCopy) => ({
    spec: copy.deployment?.spec,
    wanted: Math.max(1, copy.registry.spec?.deployment?.replicas ?? 1),
  }),
  compare: ({ spec, wanted }) => spec?.replicas !== wanted,
  respond(_, { spec, wanted }) {
    if (spec) spec.replicas = wanted;
  },
});

const labels = controlFunction({
  describe: () => "Labels",
  sense({ registry, settings, deployment }: WorkingCopy) {
    const common = commonLabels(registry, settings);
    // The selector matches on `app`, so the registry may not override it.
    const ofPod = { ...common, ...registry.spec?.deployment?.metadata?.labels, app: registry.metadata.name };
    return [
      { holder: deployment, wanted: common },
      { holder: deployment?.spec.template, wanted: ofPod },
    ];
  },
  compare: (targets) => targets.some(({ holder, wanted }) => lacks(holder?.metadata?.labels, wanted)),
  respond(_, targets) {
    for (const { holder, wanted } of targets) {
      if (holder) holder.metadata = { ...holder.metadata, labels: { ...holder.metadata?.labels, ...wanted } };
    }
  },
});

export const loop = controlLoop([
  deployment,
  containerName,
  mirror("Affinity", "affinity"),
  mirror("Toleration", "tolerations"),
  annotations,
  containerField("Image", "image", ({ registry, settings }) => imageOf(registry, settings)),
  containerField("ImagePullPolicy", "imagePullPolicy", ({ settings }) => pullPolicyOf(settings)),
  mirror("ImagePullSecrets", "imagePullSecrets"),
  replicas,
  labels,
]);
