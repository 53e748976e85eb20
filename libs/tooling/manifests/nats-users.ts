import { natsInboxPrefix, type NatsService } from "../../bus/rights.js";
import { STREAMS, subjects, type StreamName } from "../../protocol/subjects.js";

export { NATS_SERVICES, natsInboxPrefix } from "../../bus/rights.js";

interface SubjectRule {
  allow: string[];
  deny?: string[];
}

/** What a service does on the bus. Each also sees every stream's size and limits. */
interface Needs {
  readonly publishes: Partial<Record<StreamName, readonly string[]>>;
  readonly reads: readonly StreamName[];
  readonly acknowledges: readonly StreamName[];
  /** Further calls of JetStream's API, with the streams that each is made on. */
  readonly calls: Readonly<Record<string, readonly StreamName[]>>;
  /** Streams whose publishes it listens to as they are made. */
  readonly overhears: readonly StreamName[];
}

const LOGS = ["events", "decisions", "results"] as const;
/** Any member may evict another, and start a new generation when it finds that the bus has lost data. */
const AS_A_MEMBER = [subjects.member("*"), subjects.installation, subjects.allChunks];
const TO_READ = ["STREAM.MSG.GET", "CONSUMER.CREATE", "CONSUMER.MSG.NEXT", "CONSUMER.DELETE"];
const TO_SHARE_DECISIONS = { "CONSUMER.INFO": ["decisions"], "CONSUMER.DURABLE.CREATE": ["decisions"] } as const;

const NEEDS: Record<NatsService, Needs> = {
  watcher: {
    publishes: { events: [">"], state: [...AS_A_MEMBER, subjects.lease("*"), subjects.retention] },
    reads: [...LOGS, "state"],
    acknowledges: [],
    calls: {
      "STREAM.CREATE": STREAMS,
      "STREAM.UPDATE": STREAMS,
      "STREAM.PURGE": LOGS,
      "STREAM.MSG.DELETE": [...LOGS, "state"],
      "CONSUMER.NAMES": ["decisions"],
    },
    overhears: ["events"],
  },
  reconciler: {
    publishes: {
      decisions: [">"],
      timers: [">"],
      state: [...AS_A_MEMBER, subjects.partitionLeases("*"), subjects.allCheckpoints, subjects.allMemos, "limit.>"],
    },
    reads: STREAMS,
    acknowledges: ["timers"],
    calls: { ...TO_SHARE_DECISIONS, "STREAM.MSG.DELETE": ["timers", "state"] },
    overhears: [],
  },
  writer: {
    publishes: { results: [">"], state: AS_A_MEMBER },
    reads: ["decisions", "results", "state"],
    acknowledges: ["decisions"],
    calls: TO_SHARE_DECISIONS,
    overhears: [],
  },
};

/** The `permissions` of a service's NATS user. The service must connect with `natsInboxPrefix`. */
export function natsPermissions(
  installation: string,
  service: NatsService,
): { publish: SubjectRule; subscribe: SubjectRule } {
  const { publishes, reads, acknowledges, calls, overhears } = NEEDS[service];
  const nameOf = (stream: StreamName): string => `${installation}_${stream.toUpperCase()}`;
  const within = (stream: StreamName, subject: string): string => `reckon.${installation}.${stream}.${subject}`;
  const api = (call: string, streams: readonly StreamName[]): string[] => {
    const consumer = call.startsWith("CONSUMER.") && call !== "CONSUMER.NAMES" ? ".*" : "";
    return streams.map((stream) => `$JS.API.${call}.${nameOf(stream)}${consumer}`);
  };
  const publish = [
    ...STREAMS.flatMap((stream) => (publishes[stream] ?? []).map((subject) => within(stream, subject))),
    ...api("STREAM.INFO", STREAMS),
    ...TO_READ.flatMap((call) => api(call, reads)),
    ...Object.entries(calls).flatMap(([call, streams]) => api(call, streams)),
    // The longer form has the domain and the account before the stream.
    ...acknowledges.flatMap((stream) => [`$JS.ACK.${nameOf(stream)}.>`, `$JS.ACK.*.*.${nameOf(stream)}.>`]),
  ];
  const subscribe = [`${natsInboxPrefix(installation, service)}.>`, ...overhears.map((stream) => within(stream, ">"))];
  return { publish: { allow: publish }, subscribe: { allow: subscribe } };
}
