// A chart's values: their defaults, their schema, and the expressions through which the templates read them.
import { z } from "zod";
import { toYaml } from "../../platform/yaml.js";
import { deploySchema, type DeploySettings, type PodSettings } from "../../runtime/config/deploy-schema.js";
import {
  DEFAULTS,
  SERVICE_NAMES,
  SIZES,
  USER_IDS,
  type Choices,
  type Component,
  type Given,
  type Size,
} from "../manifests/choices.js";
import type { Slots } from "./template.js";

const HELP = {
  image: "The image with the project, whose entry point is reckon.",
  size: "full, or small for one Pod. To go from small to full, upgrade to growing first.",
  openshift: "Leaves the user IDs to the cluster. Without a value, it is true where the cluster is OpenShift.",
  createSecrets:
    "Makes the passwords and the key, once. That takes a cluster: with `helm template`, create them yourself.",
  natsImage: "The image of NATS.",
  storageClass: "For its volumes. Without a value, the cluster's.",
  webhookPort: "The port of the webhook's Pods. Private GKE reaches 10250.",
  clusterDomain: "The cluster's DNS domain.",
  syncInterval: 'How often NATS syncs to disk. Without a value "1s", and in a small install "always".',
  all:
    "For every Pod: imagePullSecrets, nodeSelector, tolerations, affinity, priorityClassName, podLabels, podAnnotations.\n" +
    "For all but NATS: resources, env, envFrom, volumes, volumeMounts, serviceAccountAnnotations.",
  watcher: "The same for one component. Lists are joined with those of `all`, and maps are merged.",
  reconciler: "A small install takes these.",
  writer: "With `replicas: null`, an autoscaler decides.",
  webhook: "Used if a controller has a webhook, or a kind has several versions.",
  nats: "Takes the settings for every Pod, and resources.",
} as const;

export function valuesFile(deploy: DeploySettings = {}, given: Partial<Given> & { size?: Size }): string {
  const ofServices = SERVICE_NAMES.map((name) => [name, { replicas: DEFAULTS.replicas[name], ...deploy[name] }]);
  const values: Record<string, unknown> = {
    image: given.image ?? "",
    size: given.size ?? "full",
    openshift: given.openshift,
    createSecrets: true,
    natsImage: given.natsImage ?? DEFAULTS.natsImage,
    storageClass: given.storageClass,
    webhookPort: deploy.webhookPort ?? DEFAULTS.webhookPort,
    clusterDomain: deploy.clusterDomain ?? DEFAULTS.clusterDomain,
    syncInterval: deploy.syncInterval,
    all: deploy.all ?? {},
    ...(Object.fromEntries(ofServices) as object),
    nats: deploy.nats ?? {},
  };
  return Object.entries(HELP)
    .map(([key, help]) => `${help.replace(/^/gm, "# ")}\n${toYaml({ [key]: values[key] ?? null })}`)
    .join("");
}

export function valuesSchema(): object {
  const schema = deploySchema.extend({
    image: z.string(),
    size: z.enum(SIZES),
    openshift: z.boolean().nullish(),
    createSecrets: z.boolean(),
    natsImage: z.string().min(1),
    storageClass: z.string().nullish(),
    syncInterval: deploySchema.shape.syncInterval.nullish(),
    // Helm adds this to a chart that another one includes.
    global: z.unknown().optional(),
  });
  return z.toJSONSchema(schema, {
    target: "draft-7",
    override({ jsonSchema }) {
      // Helm's patterns are Go's, which cannot look ahead.
      if (jsonSchema.pattern?.includes("(?!")) delete jsonSchema.pattern;
    },
  });
}

/** Does for a chart what `choicesFrom` does for the manifests. */
export const HELPERS = `{{/* The settings of one component, from a list of those for all and its own. */}}
{{- define "reckon.pod" -}}
{{- $all := index . 0 | default dict | deepCopy }}
{{- $own := index . 1 | default dict | deepCopy }}
{{- range $key, $list := $all }}
{{- if kindIs "slice" $list }}
{{- $_ := set $own $key (concat $list (get $own $key | default list)) }}
{{- end }}
{{- end }}
{{- mergeOverwrite $all $own | toJson }}
{{- end }}

{{- define "reckon.userIds" -}}
{{- $openshift := .Values.openshift }}
{{- if kindIs "invalid" $openshift }}
{{- $openshift = .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- end }}
{{- if $openshift }}{}{{ else }}${JSON.stringify(USER_IDS)}{{ end }}
{{- end }}
`;

const VARIABLES: Readonly<Record<string, string>> = {
  $image: 'required "Give the image with --set image=IMAGE." .Values.image',
  $userIds: 'include "reckon.userIds" . | fromJson',
  $nats: 'include "reckon.pod" (list (omit (.Values.all | default dict) "resources") .Values.nats) | fromJson',
  ...Object.fromEntries(
    SERVICE_NAMES.map((name) => [`$${name}`, `include "reckon.pod" (list .Values.all .Values.${name}) | fromJson`]),
  ),
};

/** Defines the variables that a template uses. */
export function withVariables(template: string): string {
  const used = Object.entries(VARIABLES).filter(([name]) => template.includes(name));
  return used.map(([name, expression]) => `{{- ${name} := ${expression} }}\n`).join("") + template;
}

export function chartChoices(slots: Slots): Choices {
  function pod(component: Component): Required<Omit<PodSettings, "resources">> {
    const at = (key: keyof PodSettings): string => `$${component}.${key}`;
    return {
      replicas: slots.value(at("replicas"), "count"),
      env: slots.items(at("env")),
      envFrom: slots.items(at("envFrom")),
      volumes: slots.items(at("volumes")),
      volumeMounts: slots.items(at("volumeMounts")),
      imagePullSecrets: slots.items(at("imagePullSecrets")),
      tolerations: slots.items(at("tolerations")),
      nodeSelector: slots.entries(at("nodeSelector")),
      podLabels: slots.entries(at("podLabels")),
      podAnnotations: slots.entries(at("podAnnotations")),
      serviceAccountAnnotations: slots.entries(at("serviceAccountAnnotations")),
      affinity: slots.value(at("affinity")),
      priorityClassName: slots.value(at("priorityClassName")),
    };
  }
  return {
    image: slots.text("$image"),
    natsImage: slots.text(".Values.natsImage"),
    storageClass: slots.value(".Values.storageClass"),
    webhookPort: { number: slots.value(".Values.webhookPort"), text: slots.text("(.Values.webhookPort | int)") },
    clusterDomain: slots.text(".Values.clusterDomain"),
    userIds: slots.entries("$userIds"),
    syncInterval: (byDefault) => slots.text(`(.Values.syncInterval | default "${byDefault}")`),
    pod,
    resources: (component, byDefault) =>
      slots.value(
        `mergeOverwrite (fromJson \`${JSON.stringify(byDefault)}\`) ($${component}.resources | default dict)`,
      ),
  };
}
