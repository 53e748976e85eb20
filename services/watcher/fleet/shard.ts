import type { Cluster } from "../../../libs/cluster/cluster.js";
import { hasStatus } from "../../../libs/cluster/errors.js";
import { linkedAbort } from "../../../libs/platform/abort.js";
import type { ObjectEvent } from "../../../libs/protocol/event.js";
import type { ShardState } from "../../../libs/protocol/roster.js";
import { parseShard, type KindName } from "../../../libs/protocol/shard.js";
import type { Source } from "../../../libs/protocol/source.js";
import type { ServiceContext } from "../../../libs/runtime/host/service.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { Pipeline } from "../pipeline.js";
import { loadSourceIndex } from "../source-index.js";
import { SourcePublisher } from "../source-publisher.js";
import { SourceWatcher, type SourceWatcherOptions } from "../source-watcher.js";
import type { ShardStatus } from "./shard-status.js";

export interface ShardPlace {
  /** The sharded source. */
  readonly source: Source;
  readonly shard: string;
  readonly epoch: number;
  readonly membership: Membership;
  readonly context: ServiceContext;
  readonly onPublished: (event: ObjectEvent) => void;
}

type ShardOptions = ShardPlace & Omit<SourceWatcherOptions<ShardStatus>, keyof ShardPlace>;
type Found = NonNullable<ShardState["kind"]> & { readonly shortNames?: readonly string[] };

interface Discovery {
  readonly resources?: readonly {
    readonly name: string;
    readonly kind: string;
    readonly namespaced?: boolean;
    readonly shortNames?: readonly string[];
  }[];
}

const DISCOVER_EVERY_MS = 2000;

function sourceOf({ source, shard }: ShardPlace): Source {
  const { cluster, type } = parseShard(shard);
  return { ...source, ...type, cluster, shard };
}

/** `undefined` if the cluster does not serve the kind. */
async function discover(
  client: Cluster,
  { apiVersion, kind }: KindName,
  signal: AbortSignal,
): Promise<Found | undefined> {
  try {
    const { resources = [] } = await client.call<Discovery>({ verb: "get", resource: { apiVersion }, signal });
    const found = resources.find((one) => one.kind === kind && /^[a-z][a-z0-9-]*$/.test(one.name));
    const statusSubresource = resources.some(({ name }) => name === `${found?.name}/status`);
    const shortNames = found?.shortNames?.map(String);
    return found && { plural: found.name, namespaced: found.namespaced === true, statusSubresource, shortNames };
  } catch (error) {
    if (hasStatus(error, 404)) return undefined;
    throw error;
  }
}

/** One list-and-watch of a sharded source. */
export class Shard {
  readonly status: ShardStatus;
  readonly #stop: AbortController;
  readonly #ended: Promise<void>;
  #watcher: SourceWatcher<ShardStatus> | undefined;

  constructor(private readonly options: ShardOptions) {
    const { membership, status } = options;
    this.status = status;
    this.#stop = linkedAbort(membership.signal);
    this.#ended = this.#run(this.#stop.signal);
    membership.spawn(this.#ended);
  }

  get objects(): number {
    return this.#watcher?.objects ?? 0;
  }

  stop(): Promise<void> {
    this.#stop.abort();
    return this.#ended;
  }

  async #run(stopping: AbortSignal): Promise<void> {
    const { options } = this;
    const source = options.source.groups ? await this.#discover(stopping) : sourceOf(options);
    if (!source) return;
    this.#watcher = new SourceWatcher({ ...options, source, context: { ...options.context, stopping } });
    await this.#watcher.run(options.epoch);
  }

  async #discover(signal: AbortSignal): Promise<Source | undefined> {
    const { client, membership, status } = this.options;
    const source = sourceOf(this.options);
    for (; !signal.aborted; await membership.clock.pause(DISCOVER_EVERY_MS, signal)) {
      try {
        const found = await discover(client, source, signal);
        if (found) {
          const { shortNames, ...kind } = found;
          if (source.namespace !== undefined && !kind.namespaced)
            throw new Error(`${source.kind} has no namespaces, and its family is narrowed to one.`);
          status.discovered(kind);
          return { ...source, plural: kind.plural, namespaced: kind.namespaced, shortNames };
        }
        status.absent();
        status.setUpToDate(0);
      } catch (error) {
        if (!signal.aborted) status.failed(error);
      }
    }
    return undefined;
  }
}

/** Takes a shard's objects out of the log, and so out of every cache. Nothing happens to them in their cluster. */
export async function emptyShard(place: ShardPlace): Promise<void> {
  const { membership, context, epoch, shard, onPublished } = place;
  const { bus, clock, generation, signal } = membership;
  const index = await loadSourceIndex(bus.events, place.source.id, shard);
  if (index.objects.size === 0 && (!index.marker || index.marker.dropped)) return;
  const source = index.marker?.source ?? sourceOf(place);
  const options = { events: bus.events, source, epoch, clock, readiness: context.readiness, onPublished };
  const publisher = new SourcePublisher(options, index);
  const [stamp, version] = [{ generation, server: "" }, index.marker?.resourceVersion || "0"];
  // If this is cut short, the next holder must not resume from the old marker.
  await publisher.mark(stamp, "unlisted", version);
  const pipeline = new Pipeline(signal);
  for (const subject of await publisher.beginList()) {
    const removal = publisher.removeMissing(
      subject,
      version,
      async () => true,
      (task) => pipeline.lookUp(task),
    );
    pipeline.setAside(subject, removal, 0);
  }
  pipeline.whenStored(() => publisher.mark(stamp, "dropped", ""));
  await pipeline.finish();
}
