import { metadataOf } from "../core/view/partial.js";
import type { Clock } from "../platform/clock.js";
import { messageOf } from "../platform/error-message.js";
import { shortDigest } from "../platform/short-digest.js";
import { defineSource, isSecret, type Source } from "../protocol/source.js";
import { fieldOf, isJsonObject } from "../sdk/merge-patch.js";
import type { KubeObject } from "../sdk/object.js";
import { matchesLabels } from "../sdk/selector.js";
import type { Cluster } from "./cluster.js";
import { firstObject, listPages, watch } from "./list-watch.js";

export interface FleetSettings {
  readonly namespace: string;
  /** Empty for every Secret. */
  readonly selector: string;
  readonly key: string;
  /** Only Secrets whose names end in it count, and it is no part of their clusters' names. */
  readonly suffix: string;
  /** The names of the configuration's own clusters. */
  readonly reserved: readonly string[];
}

/** Throws if the kubeconfig is refused. The message must quote no credential. */
export type Connect = (fleet: string, name: string, kubeconfig: string) => Cluster;

/** The way to one cluster. It has either a client or a problem. */
export interface Reach {
  readonly labels?: Readonly<Record<string, string>>;
  readonly client?: Cluster;
  readonly problem?: string;
}

/** The clusters behind one roster. */
export interface ClusterSet {
  readonly clusters: ReadonlyMap<string, Reach>;
  /** `clusters` has been whole. While there is a `problem`, it may be out of date. */
  readonly listed: boolean;
  readonly problem?: string;
  /** Differs between sets that would hold different clusters. */
  readonly selects?: string;
  /** Asks afresh. */
  has(name: string, signal: AbortSignal): Promise<boolean>;
}

export interface FleetSecretsOptions {
  readonly name: string;
  readonly settings: FleetSettings;
  readonly hub: Cluster;
  readonly connect: Connect;
  readonly clock: Clock;
  readonly watchTimeoutMs: number;
  readonly onChange: () => void;
}

const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [100, 2000];
const SECRETS = { apiVersion: "v1", kind: "Secret", plural: "secrets", namespaced: true };

/** Follows one fleet's Secrets, straight from the API server: what they hold must not reach the bus. */
export class FleetSecrets implements ClusterSet {
  readonly clusters = new Map<string, Reach & { readonly uid: string; readonly digest: string }>();
  readonly selects: string;
  listed = false;
  problem: string | undefined;
  /** When the API server last sent something, by the monotonic clock. */
  heardAtMs: number;
  readonly source: Source;

  constructor(private readonly options: FleetSecretsOptions) {
    const { namespace, selector, key, suffix } = options.settings;
    this.source = defineSource({ cluster: "default", ...SECRETS, namespace, selector: selector || undefined });
    this.heardAtMs = options.clock.monotonicMs();
    this.selects = shortDigest(JSON.stringify([namespace, selector, key, suffix]));
  }

  async run(signal: AbortSignal): Promise<void> {
    const { name, clock, onChange } = this.options;
    for (let retryMs = FIRST_RETRY_MS; !signal.aborted; retryMs = Math.min(2 * retryMs, LONGEST_RETRY_MS)) {
      try {
        const version = await this.list(signal);
        retryMs = FIRST_RETRY_MS;
        await this.#watch(version, signal);
      } catch (error) {
        if (signal.aborted) break;
        this.problem = `Cannot follow the Secrets of the fleet ${name}. ${messageOf(error)}`;
        onChange();
      }
      await clock.pause(retryMs, signal);
    }
    for (const { client } of this.clusters.values()) client?.retire?.();
  }

  async has(name: string, signal: AbortSignal): Promise<boolean> {
    const { hub, settings } = this.options;
    const key = { namespace: settings.namespace, name: name + settings.suffix };
    return (await firstObject(hub, this.source, { key }, signal)).object !== undefined;
  }

  /** Takes the kubeconfig out of one of its Secrets. The hub can be in its own fleet, where only the UID tells. */
  conceal(object: KubeObject, isHub: boolean): void {
    const { namespace, selector, key } = this.options.settings;
    const name = isSecret(object) && object.metadata.namespace === namespace ? this.#nameOf(object) : undefined;
    if (name === undefined) return;
    const { labels, uid } = object.metadata;
    if (!(isHub && matchesLabels(selector, labels)) && this.clusters.get(name)?.uid !== uid) return;
    const data = fieldOf(object, "data");
    if (isJsonObject(data)) Reflect.deleteProperty(data, key);
    Object.assign(object, { metadata: metadataOf(object).metadata });
  }

  /** Resolves to the version to watch from. */
  async list(signal: AbortSignal): Promise<string> {
    const { hub, watchTimeoutMs, onChange } = this.options;
    const missing = new Set(this.clusters.keys());
    let version = "";
    for await (const { objects, resourceVersion } of listPages(hub, this.source, watchTimeoutMs, signal)) {
      for (const secret of objects) missing.delete(this.#put(secret) ?? "");
      version = resourceVersion;
    }
    for (const name of missing) this.#remove(name);
    [this.listed, this.problem] = [true, undefined];
    onChange();
    return version;
  }

  /** Returns after a watch that was cut short, since the hub may then have been restored from a backup. */
  async #watch(from: string, signal: AbortSignal): Promise<void> {
    const { hub, clock, watchTimeoutMs, onChange } = this.options;
    for (let [version, untilMs] = [from, 0]; clock.monotonicMs() >= untilMs && !signal.aborted;) {
      untilMs = clock.monotonicMs() + watchTimeoutMs;
      for await (const notices of watch(hub, this.source, version, watchTimeoutMs, signal)) {
        this.heardAtMs = clock.monotonicMs();
        for (const { type, object } of notices) {
          version = object.metadata.resourceVersion;
          if (type === "DELETED") this.#remove(this.#nameOf(object));
          else if (type !== "BOOKMARK") this.#put(object);
        }
        if (notices.length > 0) onChange();
      }
    }
  }

  #nameOf({ metadata: { name } }: KubeObject): string | undefined {
    const { suffix } = this.options.settings;
    return name.endsWith(suffix) && name !== suffix ? name.slice(0, name.length - suffix.length) : undefined;
  }

  #put(secret: KubeObject): string | undefined {
    const name = this.#nameOf(secret);
    if (name === undefined) return undefined;
    const { uid, labels } = secret.metadata;
    const encoded = String(fieldOf(fieldOf(secret, "data"), this.options.settings.key) ?? "");
    const [digest, known] = [shortDigest(encoded), this.clusters.get(name)];
    if (known?.digest !== digest) this.#remove(name);
    this.clusters.set(name, { ...(known?.digest === digest ? known : this.#open(name, encoded)), uid, labels, digest });
    return name;
  }

  #open(name: string, encoded: string): Reach {
    const { name: fleet, settings, connect } = this.options;
    if (settings.reserved.includes(name))
      return { problem: "The configuration has a cluster of that name. Rename the Secret." };
    if (encoded === "")
      return { problem: `Its Secret has no key "${settings.key}". Add it, or set fleets.${fleet}.secrets.key.` };
    try {
      return { client: connect(fleet, name, new TextDecoder().decode(Buffer.from(encoded, "base64"))) };
    } catch (error) {
      return { problem: messageOf(error) };
    }
  }

  #remove(name = ""): void {
    this.clusters.get(name)?.client?.retire?.();
    this.clusters.delete(name);
  }
}
