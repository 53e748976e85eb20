import { shortDigest } from "../platform/short-digest.js";
import type { Resource } from "./resource.js";

/** A little over the server's own limit of 60 s for a request. */
export const DEFAULT_SILENCE_MS = 65_000;

export interface Call {
  readonly verb: "get" | "list" | "watch" | "create" | "update" | "patch" | "delete";
  /** Absent for the discovery document, which any accepted user may read. */
  readonly resource?: Resource;
  readonly query?: Readonly<Record<string, string | undefined>>;
  readonly body?: unknown;
  readonly contentType?: string;
  /** Asks for the type and metadata of objects alone. A server that cannot do that sends them whole. */
  readonly metadataOnly?: boolean;
  readonly signal?: AbortSignal;
  /** How long the server may be silent.  */
  readonly silenceMs?: number;
  /** Called just before each attempt is sent. It throws to call the request off. */
  readonly beforeSend?: () => void;
  /** Hears each warning in a successful response, such as for a field that was pruned. */
  readonly onWarning?: (text: string) => void;
}

/** A response that arrives piece by piece. */
export interface TextStream {
  /** The next piece, or `undefined` at the end. Pieces need not end where lines do. Throws `UnreachableError`. */
  read(): Promise<string | undefined>;
  close(): void;
}

/**
 * One API server, as the watcher and the writer use it. There are two kinds: `KubeClient`, and `memory/` for the
 * simulator. Every method throws `ApiError` for an error status, and `UnreachableError` if no answer comes.
 */
export interface Cluster {
  /** Its name in the configuration. */
  readonly cluster: string;
  readonly server: URL;
  /** If it differs, another cluster may answer at the same address. */
  readonly trust?: string;
  /** Closes its connections once they are idle. */
  retire?(): void;
  /** The parsed answer. */
  call<T>(call: Call): Promise<T>;
  text(call: Call): Promise<string>;
  /** Resolves once the server has accepted the request. */
  stream(call: Call): Promise<TextStream>;
}

/** How markers and incarnations name a cluster's address. */
export const addressOf = ({ server }: Cluster): string => shortDigest(server.href);
