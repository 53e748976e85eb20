import { setTimeout as sleep } from "node:timers/promises";
import { KubeClient } from "../../libs/cluster/client.js";
import { ApiError, hasStatus, UnreachableError } from "../../libs/cluster/errors.js";
import { listPages, watch } from "../../libs/cluster/list-watch.js";
import { defineSource, type Source } from "../../libs/protocol/source.js";
import { kinds, type Kind, type KubeObject } from "../../libs/sdk/index.js";
import type { SeenVersion } from "./history-check.js";
import { Alarm, NAMESPACE, Widget } from "./kinds.js";

interface Scope {
  readonly namespace: string;
  readonly kinds: readonly Kind[];
}

const EDITED: Scope = { namespace: NAMESPACE, kinds: [Widget, Alarm, kinds.ConfigMap, kinds.Role] };
const [WATCH_MS, RETRY_MS] = [60_000, 100];

/** Watches the API server directly, and passes on every version of every object, in order within each kind. */
export class Recorder {
  /** Versions seen, and how often a watch had expired, so that the versions between it and a new list were missed. */
  readonly counts = { versions: 0, gaps: 0 };
  readonly #client: KubeClient;
  readonly #known: ReadonlyMap<Kind, Map<string, KubeObject>>;

  constructor(
    kubeconfig: string,
    private readonly onSighting: (seen: SeenVersion) => void,
    private readonly signal: AbortSignal,
    private readonly scope = EDITED,
  ) {
    this.#known = new Map(scope.kinds.map((kind) => [kind, new Map()]));
    this.#client = new KubeClient("default", { kubeconfig });
    for (const kind of scope.kinds) void this.#follow(kind);
  }

  known(kind: Kind): KubeObject[] {
    return [...this.#known.get(kind)!.values()];
  }

  /** Everything that exists, from fresh lists, and whether the watches have got as far. */
  async snapshot(): Promise<{ objects: KubeObject[]; recorded: boolean }> {
    const objects = (await Promise.all(this.scope.kinds.map(async (kind) => (await this.#list(kind)).objects))).flat();
    const versionOf = ({ metadata }: KubeObject): string => `${metadata.uid} ${metadata.resourceVersion}`;
    const seen = new Set(this.scope.kinds.flatMap((kind) => this.known(kind)).map(versionOf));
    return { objects, recorded: objects.every((object) => seen.has(versionOf(object))) };
  }

  async #list(kind: Kind): Promise<{ objects: KubeObject[]; version: string }> {
    const all = { objects: [] as KubeObject[], version: "" };
    for await (const { objects, resourceVersion } of listPages(
      this.#client,
      sourceOf(kind, this.scope),
      WATCH_MS,
      this.signal,
    )) {
      all.objects.push(...objects);
      all.version = resourceVersion;
    }
    return all;
  }

  async #follow(kind: Kind): Promise<void> {
    const known = this.#known.get(kind)!;
    const see = (type: SeenVersion["type"], object: KubeObject): void => {
      if (type === "present") known.set(object.metadata.uid, object);
      else known.delete(object.metadata.uid);
      this.counts.versions++;
      this.onSighting({ type, object });
    };
    let version: string | undefined;
    while (!this.signal.aborted) {
      try {
        if (version === undefined) {
          const listed = await this.#list(kind);
          const uids = new Set(listed.objects.map(({ metadata }) => metadata.uid));
          for (const [uid, object] of known) if (!uids.has(uid)) see("missing", object);
          for (const object of listed.objects) {
            if (known.get(object.metadata.uid)?.metadata.resourceVersion !== object.metadata.resourceVersion)
              see("present", object);
          }
          version = listed.version;
        }
        for await (const notices of watch(this.#client, sourceOf(kind, this.scope), version, WATCH_MS, this.signal)) {
          for (const { type, object } of notices) {
            version = object.metadata.resourceVersion;
            if (type !== "BOOKMARK") see(type === "DELETED" ? "deleted" : "present", object);
          }
        }
      } catch (error) {
        if (hasStatus(error, 410)) {
          version = undefined;
          this.counts.gaps++;
        } else if (!(error instanceof ApiError || error instanceof UnreachableError || this.signal.aborted))
          throw error;
        await sleep(RETRY_MS);
      }
    }
  }
}

const sourceOf = ({ apiVersion, kind, plural, namespaced }: Kind, { namespace }: Scope): Source =>
  defineSource({ cluster: "default", apiVersion, kind, plural, namespaced, namespace });
