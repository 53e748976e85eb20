// Asks the API server whether each service has the rights that `reckon manifests` would grant it.
import type { Plan } from "../../core/controller/plan.js";
import { convertedKinds, needsWebhook } from "../manifests/conversions.js";
import { crdName } from "../manifests/own-kinds.js";
import {
  conversionPermissions,
  registrationPermissions,
  secretPermissions,
  watcherPermissions,
  writerPermissions,
  type Permission,
} from "../manifests/rbac.js";
import { endpointsOf } from "../manifests/registration.js";
import type { ClusterReader } from "./cluster-reader.js";
import { APPLY, examine, failed, listed, ok, unknown, type Finding, type Verdict } from "./finding.js";
import type { Installed } from "./workloads.js";

const AT_ONCE = 8;

interface Account {
  readonly namespace: string;
  readonly name: string;
}

interface Answer {
  readonly allowed: boolean;
  readonly denied?: boolean;
  readonly evaluationError?: string;
}

/** By service. `keeper` is the installation whose webhook keeps its authority on this cluster. */
function neededRights(
  name: string,
  plans: readonly Plan[],
  ofFleets: readonly Permission[],
  keeper?: Installed,
): [string, Permission[]][] {
  const types = endpointsOf(plans).map(({ webhook }) => webhook.type ?? "mutating");
  const authority = keeper && !keeper.authoritySecret.isGiven;
  const webhook = [
    ...registrationPermissions(name).filter(({ resource }) => types.some((type) => resource.startsWith(type))),
    ...conversionPermissions(convertedKinds(plans).map(crdName)),
    ...(authority ? secretPermissions(keeper.site.namespace, keeper.authoritySecret.name) : []),
  ];
  const all: [string, Permission[]][] = [
    ["watcher", [...plans.flatMap(watcherPermissions), ...ofFleets]],
    ["writer", [...plans.flatMap(writerPermissions), ...ofFleets]],
    ["webhook", needsWebhook(plans) || authority ? webhook : []],
  ];
  return all.filter(([, permissions]) => permissions.length > 0);
}

function ask(reader: ClusterReader, permission: Permission, account: Account | undefined): Promise<Answer> {
  const [resource, subresource] = permission.resource.split("/");
  const resourceAttributes = { ...permission, resource, subresource };
  if (!account) return reader.review("authorization.k8s.io/v1", "selfsubjectaccessreviews", { resourceAttributes });
  return reader.review("authorization.k8s.io/v1", "subjectaccessreviews", {
    resourceAttributes,
    user: `system:serviceaccount:${account.namespace}:${account.name}`,
    groups: ["system:serviceaccounts", `system:serviceaccounts:${account.namespace}`, "system:authenticated"],
  });
}

function targetOf({ group, resource, namespace, name }: Permission): string {
  return [resource, group && `(${group})`, name && `"${name}"`, namespace && `in ${namespace}`]
    .filter(Boolean)
    .join(" ");
}

/** `list/watch pods in shop`. */
function described(permissions: readonly Permission[]): string {
  const verbsOn = (target: string): string[] =>
    permissions.filter((one) => targetOf(one) === target).map(({ verb }) => verb);
  const targets = [...new Set(permissions.map(targetOf))];
  return listed(
    targets.map((target) => `${verbsOn(target).join("/")} ${target}`),
    Infinity,
  );
}

async function judge(reader: ClusterReader, all: readonly Permission[], account?: Account): Promise<Verdict> {
  const who = account ? `The account ${account.namespace}/${account.name}` : "The kubeconfig's user";
  const wanted = [...new Map(all.map((one) => [`${one.verb} ${targetOf(one)}`, one])).values()];
  const answers: Answer[] = [];
  for (let at = 0; at < wanted.length; at += AT_ONCE)
    answers.push(...(await Promise.all(wanted.slice(at, at + AT_ONCE).map((one) => ask(reader, one, account)))));
  // RBAC also reports a binding whose role is gone as an error, and that is a plain no.
  const isOpen = ({ allowed, denied, evaluationError }: Answer): boolean =>
    !allowed && !denied && Boolean(evaluationError) && !evaluationError?.includes("not found");
  const lacking = wanted.filter((_, at) => answers[at] && !answers[at].allowed && !isOpen(answers[at]));
  const exists = async ({ namespace, name }: Account): Promise<boolean> =>
    Boolean(await reader.get({ apiVersion: "v1", plural: "serviceaccounts", namespace, name }));
  if (lacking.length > 0) {
    const fix = account
      ? APPLY
      : "Grant that in RBAC; `reckon manifests` prints the rules. To check a deployed installation, give --namespace.";
    return failed(`${who} may not ${described(lacking)}.`, fix);
  }
  if (account && !(await exists(account))) return failed(`${who} does not exist.`, APPLY);
  const open = answers.find(isOpen);
  if (open) return unknown(`The API server could not decide: ${open.evaluationError}`, "Repair its authorizer.");
  return ok(`${who} has ${wanted.length === 1 ? "the one" : `all ${wanted.length}`}.`);
}

export interface RightsOptions {
  readonly name: string;
  /** Those of one cluster. */
  readonly plans: readonly Plan[];
  /** Absent for the rights of the kubeconfig's own user. */
  readonly installed?: Installed;
  /** Whether the webhook's Pods run on this cluster. */
  readonly hostsWebhook: boolean;
  /** What it takes to follow the fleets' Secrets here. */
  readonly ofFleets?: readonly Permission[];
}

export function checkRights(reader: ClusterReader, options: RightsOptions): Promise<Finding[]> {
  const { name, plans, installed, hostsWebhook, ofFleets = [] } = options;
  const accountOf = (service: string): Account | undefined =>
    installed && { namespace: installed.site.namespace, name: `${name}-${installed.isSmall ? "small" : service}` };
  return Promise.all(
    neededRights(name, plans, ofFleets, hostsWebhook ? installed : undefined).map(([service, permissions]) =>
      examine(`rights of the ${service}`, () => judge(reader, permissions, accountOf(service))),
    ),
  );
}
