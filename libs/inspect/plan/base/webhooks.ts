// What changed webhooks would do to the objects on record.
import { fromSettings } from "../../../core/controller/placement.js";
import { sameKind, type Plan } from "../../../core/controller/plan.js";
import { redactFor } from "../../../core/run/redact.js";
import type { KubeObject } from "../../../sdk/object.js";
import { formatSelector, parseSelector } from "../../../sdk/selector.js";
import type { Webhook } from "../../../sdk/webhook.js";
import { KitVersions } from "../../../testing/versions.js";
import { callWebhooks, type AdmitOptions, type TestAdmission } from "../../../testing/webhooks.js";
import { diffObjects, diffValues } from "../../history/diff.js";
import { refIn } from "../../history/object-name.js";
import { quietLog } from "../../replay/quiet-log.js";
import { generalised, groupsOf } from "../alike.js";
import { idOf } from "../known-cluster.js";
import type { BaseDifference } from "../report.js";
import type { Snapshot } from "../snapshot.js";

type Found = Omit<BaseDifference, "controller">;
type Request = Required<Pick<AdmitOptions, "operation">> & Pick<AdmitOptions, "subresource">;

const webhooksOf = (plan: Plan | undefined): readonly Webhook[] => plan?.definition.webhooks ?? [];

function registrationsOf(plan: Plan | undefined): object {
  return Object.fromEntries(
    webhooksOf(plan).map(({ name, kind, labels, rules, type, path, failurePolicy, matchPolicy, timeoutSeconds }) => [
      name,
      {
        type,
        path,
        failurePolicy,
        matchPolicy,
        timeoutSeconds,
        kind: `${kind.apiVersion} ${kind.kind}`,
        rules: rules.map(({ operations, subresource }) => [...operations, subresource ?? []].flat().join(" ")),
        labels: formatSelector(parseSelector(fromSettings(labels, plan?.settings) ?? "")) || undefined,
      },
    ]),
  );
}

function requestsFor(webhooks: readonly Webhook[]): Request[] {
  const all = webhooks
    .flatMap(({ rules }) => rules)
    .flatMap(({ operations, subresource }) => operations.map((operation) => ({ operation, subresource })));
  // Other subresources have bodies of their own, which no object on record is.
  return groupsOf(all, (one) => JSON.stringify(one)).flatMap(([first]) =>
    (first.subresource ?? "status") === "status" ? first : [],
  );
}

function admitterOf(
  plan: Plan | undefined,
): (object: KubeObject, request: Request) => Promise<TestAdmission<KubeObject>> {
  const versions = plan && new KitVersions(plan, false);
  return async (object, request) =>
    versions
      ? callWebhooks(plan, versions, quietLog, object, {
          ...request,
          old: request.operation === "UPDATE" ? object : undefined,
        })
      : { called: [], allowed: true, patch: [], object };
}

function noteOn(
  { operation, subresource }: Request,
  was: TestAdmission<KubeObject>,
  is: TestAdmission<KubeObject>,
): Found | undefined {
  const request = `${operation === "UPDATE" ? "an" : "a"} ${operation}${subresource ? ` of the ${subresource}` : ""}`;
  if (!is.allowed)
    return was.allowed
      ? {
          type: "webhook",
          summary: `Its webhooks would refuse ${request}: ${redactFor([is.object], is.message ?? "")}`,
        }
      : undefined;
  if (!was.allowed) return { type: "webhook", summary: `Its webhooks would no longer refuse ${request}` };
  const fields = diffObjects(was.object, is.object);
  return fields.length > 0
    ? { type: "webhook", summary: `Its webhooks would make something else of ${request}`, fields }
    : undefined;
}

/** Each object is sent as it is, to the old webhooks and the new, for each operation that either has a rule for. */
export async function webhookDifferences(
  old: Plan | undefined,
  now: Plan | undefined,
  snapshot: Snapshot,
): Promise<Found[]> {
  const fields = diffValues(registrationsOf(old), registrationsOf(now));
  const found: Found[] =
    fields.length > 0 ? [{ type: "webhook", summary: "Its webhooks are registered otherwise", fields }] : [];
  const [admitOld, admitNew, cluster] = [admitterOf(old), admitterOf(now), (now ?? old)?.cluster];
  for (const webhooks of groupsOf(
    [...webhooksOf(old), ...webhooksOf(now)],
    ({ kind }) => `${kind.apiVersion} ${kind.kind}`,
  )) {
    const [{ kind }] = webhooks;
    const sources = snapshot.sources.filter(
      ({ source }) => source.cluster === cluster && sameKind(source, kind) && !source.metadataOnly,
    );
    const recorded = new Map(
      sources.flatMap(({ source, objects }) =>
        [...objects.values()].map(({ object }) => [idOf(object), { source, object }] as const),
      ),
    );
    const notes = [];
    for (const request of requestsFor(webhooks)) {
      for (const { source, object } of recorded.values()) {
        const note = noteOn(request, await admitOld(object, request), await admitNew(object, request));
        if (note) notes.push({ note, ref: refIn(source, object.metadata) });
      }
    }
    const groups = groupsOf(notes, ({ note, ref }) =>
      generalised(JSON.stringify([note.summary, note.fields?.map(({ field }) => field)]), [ref.name, ref.namespace]),
    );
    found.push(...groups.map((group) => ({ ...group[0].note, objects: group.map(({ ref }) => ref) })));
  }
  return found;
}
