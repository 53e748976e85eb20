import type { KubeClient } from "../../libs/cluster/client.js";
import { hasStatus } from "../../libs/cluster/errors.js";
import { systemClock } from "../../libs/platform/clock.js";
import { messageOf } from "../../libs/platform/error-message.js";
import { type Logger } from "../../libs/runtime/host/logger.js";
import type { Kind } from "../../libs/sdk/kind.js";
import { jsonEqual, mergePatchBetween } from "../../libs/sdk/merge-patch.js";
import { meetsAll, parseSelector } from "../../libs/sdk/selector.js";
import { conversionFor, type ConversionSettings } from "../../libs/tooling/manifests/conversions.js";
import { installationLabels } from "../../libs/tooling/manifests/labels.js";
import { crdName } from "../../libs/tooling/manifests/own-kinds.js";
import {
  REGISTRATION_TYPES,
  registrationFor,
  registrationName,
  type Endpoint,
  type Registration,
  type RegistrationType,
  type SystemNamespaces,
  type WebhookAddress,
} from "../../libs/tooling/manifests/registration.js";
import { bundleWith } from "./certificate.js";
import { FIELD_MANAGER, mergeRegistration, withoutClaims } from "./merge-registration.js";

export interface RegistrarOptions {
  readonly installation: string;
  readonly client: KubeClient;
  /** This cluster's webhooks. With none, the installation's registrations are removed. */
  readonly endpoints: readonly Endpoint[];
  /** The kinds whose CRDs in this cluster send their conversions here. */
  readonly kinds: readonly Kind[];
  readonly address: WebhookAddress;
  readonly systemNamespaces?: SystemNamespaces;
  readonly log: Logger;
  readonly signal: AbortSignal;
}

interface StoredCrd {
  readonly metadata: { readonly resourceVersion: string };
  readonly spec: { readonly conversion?: ConversionSettings };
}

const CHECK_EVERY_MS = 10_000;
const TICK_MS = 1000;

/** Keeps one cluster's registrations as the configuration wants them. */
export class Registrar {
  /** What the cluster was last seen to trust; absent until the first success. */
  trusted: readonly string[] | undefined;
  /** Why the latest attempt failed. */
  problem: string | undefined;

  constructor(readonly options: RegistrarOptions) {}

  /** Registers, and repairs, until the signal aborts. */
  async keep(trust: () => readonly string[], onAttempt: () => void): Promise<void> {
    const { client, log, signal } = this.options;
    let dueAtMs = 0;
    while (!signal.aborted) {
      const wanted = trust();
      if (performance.now() >= dueAtMs || !jsonEqual(wanted, this.trusted)) {
        try {
          await this.sync(wanted);
          [this.trusted, this.problem] = [wanted, undefined];
          dueAtMs = performance.now() + CHECK_EVERY_MS;
        } catch (error) {
          if (signal.aborted) return;
          const problem = `Cannot register with cluster "${client.cluster}": ${messageOf(error)}`;
          if (problem !== this.problem) log.warn(problem);
          this.problem = problem;
        }
        onAttempt();
      }
      await systemClock.pause(TICK_MS, signal);
    }
  }

  async sync(trust: readonly string[], { mustSee = false } = {}): Promise<void> {
    const tasks = [
      ...REGISTRATION_TYPES.map((type) => () => this.#syncOne(type, trust, mustSee)),
      ...this.options.kinds.map((kind) => () => this.#syncConversion(kind, trust)),
    ];
    // One that fails must not keep a new authority from the others.
    const errors: unknown[] = [];
    for (const task of tasks) {
      // A conflict means that another replica wrote first, probably the same content, so one more try is enough.
      await task()
        .catch((error: unknown) => (hasStatus(error, 409) ? task() : Promise.reject(error)))
        .catch((error: unknown) => errors.push(error));
    }
    if (errors.length > 0) throw errors[0];
  }

  async #syncConversion(kind: Kind, trust: readonly string[]): Promise<void> {
    const { client, address, log, signal } = this.options;
    const name = crdName(kind);
    const resource = { apiVersion: "apiextensions.k8s.io/v1", plural: "customresourcedefinitions", name };
    const call = { resource, signal, silenceMs: 10_000 };
    const { metadata, spec } = await client.call<StoredCrd>({ ...call, verb: "get" }).catch((cause: unknown) => {
      if (!hasStatus(cause, 404)) throw cause;
      throw new Error(`There is no CRD ${name}. Apply the output of \`reckon manifests\`, which holds it.`, { cause });
    });
    const caBundle = bundleWith(trust, spec.conversion?.webhook?.clientConfig.caBundle, Date.now());
    const wanted = conversionFor(kind, address, caBundle);
    if (jsonEqual(wanted, spec.conversion)) return;
    const conversion = mergePatchBetween(spec.conversion ?? {}, wanted);
    const body = { metadata: { resourceVersion: metadata.resourceVersion }, spec: { conversion } };
    await client.call({ ...call, verb: "patch", contentType: "application/merge-patch+json", body });
    log.info({ cluster: client.cluster, kind: "CustomResourceDefinition", name }, "Registered");
  }

  async #syncOne(type: RegistrationType, trust: readonly string[], mustSee: boolean): Promise<void> {
    const { installation, client, endpoints, address, systemNamespaces, log, signal } = this.options;
    const name = registrationName(installation);
    const resource = { apiVersion: "admissionregistration.k8s.io/v1", plural: type.plural, name };
    const call = { resource, signal, silenceMs: 10_000 };
    const write = { ...call, query: { fieldManager: FIELD_MANAGER } };
    const fields = { cluster: client.cluster, kind: type.kind, name };

    const wanted = registrationFor(installation, type, endpoints, address, systemNamespaces);
    const stored = await client.call<Registration>({ ...call, verb: "get" }).catch((error: unknown) => {
      // A cluster that needs no registration need not grant the right to look for one.
      if (!hasStatus(error, 404) && !(hasStatus(error, 403) && !wanted && !mustSee)) throw error;
      return undefined;
    });
    if (!wanted) {
      if (!stored || !meetsAll(parseSelector(installationLabels(installation)), stored.metadata.labels)) return;
      try {
        await client.call({ ...call, verb: "delete" });
        log.info(fields, "Removed the registration");
      } catch (error) {
        if (!hasStatus(error, 403, 404)) throw error;
        if (error.status === 404 || !stored.webhooks?.length) return;
        // The manifests grant neither delete nor create. An empty registration is as harmless, and can be filled again.
        await client.call({ ...write, verb: "update", body: { ...stored, webhooks: [] } });
        log.info(fields, "Emptied the registration");
      }
      return;
    }

    const body = mergeRegistration(stored, wanted, trust);
    if (!stored) {
      await client
        .call({ ...write, verb: "create", resource: { ...resource, name: undefined }, body })
        .catch((cause: unknown) => {
          if (!hasStatus(cause, 403)) throw cause;
          const fix = "Apply the output of `reckon manifests`, which holds it";
          throw new Error(`There is no ${type.kind} "${name}", and this account may not create it. ${fix}.`, { cause });
        });
    }
    const latest = stored && body ? await client.call<Registration>({ ...write, verb: "update", body }) : stored;
    if (body) log.info({ ...fields, webhooks: body.webhooks?.map((entry) => entry.name) }, "Registered");
    const unclaimed = latest && withoutClaims(latest);
    if (unclaimed) await client.call({ ...write, verb: "update", body: unclaimed });
  }
}
