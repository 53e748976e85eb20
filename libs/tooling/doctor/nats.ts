// Reads what the checks of NATS need. It creates no stream and no consumer.
import { Bus } from "../../bus/bus.js";
import { BusError, BusTimeoutError, hasCode, JETSTREAM_CODES, UnavailableError } from "../../bus/errors.js";
import { Keyring } from "../../bus/keyring.js";
import { natsEndpoint, parseServers, type BusAddress } from "../../bus/nats.js";
import { requireInstallation } from "../../bus/provision.js";
import { messageOf } from "../../platform/error-message.js";
import { STREAMS, type StreamName } from "../../protocol/subjects.js";
import type { Config } from "../../runtime/config/config.js";
import { examine, failed, ok, unknown, type Finding, type Verdict } from "./finding.js";
import { newestSealed, type SealedMessage } from "./key.js";
import {
  judgeAccount,
  judgePayload,
  judgeReplicas,
  judgeServerStorage,
  judgeStreams,
  judgeVersion,
  type Account,
  type Needs,
  type StoredStream,
} from "./nats-limits.js";
import { greetings, storageOf, type Greeting } from "./nats-servers.js";
import type { Installed } from "./workloads.js";

export interface NatsOptions {
  readonly address: BusAddress;
  /** The servers' monitoring ports. */
  readonly monitors: readonly URL[];
  readonly namespace?: string;
}

export interface NatsReport {
  readonly findings: Finding[];
  /** For the check of the key. An error if they could not be read. */
  readonly sealed: readonly SealedMessage[] | Error;
}

const TIMEOUT_MS = 3000;
const NOT_ENABLED_FOR_ACCOUNT = 10039;

const asError = (error: unknown): Error => (error instanceof Error ? error : new Error(messageOf(error)));

/** The one finding that explains it, and one for all that could therefore not be examined. */
function cutShort(before: readonly Finding[], check: string, verdict: Verdict): NatsReport {
  const rest = unknown("The streams, the replicas and the limits were not examined.", `Fix "${check}" first.`);
  return {
    findings: [...before, { check, ...verdict }, { check: "NATS limits", ...rest }],
    sealed: new Error("NATS could not be read."),
  };
}

function whyNoConnection(error: unknown, { name }: Config, { namespace }: NatsOptions): Verdict {
  const [, message = messageOf(error), fix = "Set --nats."] = /^(.*\)\.) (.*)$/s.exec(messageOf(error)) ?? [];
  if (/^Check/.test(fix)) return failed(message, fix);
  const forward = ` For the NATS of the manifests: kubectl -n ${namespace} port-forward POD 4222, with ${name}-nats-0 or ${name}-small-0.`;
  return unknown(message, fix + (namespace ? forward : ""));
}

function whyNoJetStream(error: unknown): Verdict {
  if (hasCode(error, NOT_ENABLED_FOR_ACCOUNT))
    return failed(
      "It is off for this account.",
      "Add `jetstream: enabled` to the account in the server's configuration.",
    );
  if (!(error instanceof UnavailableError) || error instanceof BusTimeoutError)
    return unknown(messageOf(error), "Check that JetStream has a leader, and that this user may call its API.");
  const fix = "Start nats-server with -js. In a cluster, start most of its servers. For a domain, set NATS_JS_DOMAIN.";
  return failed("It is off, has no leader, or is in another domain.", fix);
}

async function ownStreams(bus: Bus): Promise<Map<StreamName, StoredStream>> {
  const read = (role: StreamName): Promise<[StreamName, StoredStream][]> =>
    bus.connection.apiOnce<StoredStream>(`STREAM.INFO.${bus[role].name}`, undefined, TIMEOUT_MS).then(
      (stream) => [[role, stream]],
      (error: unknown) => (hasCode(error, JETSTREAM_CODES.streamNotFound) ? [] : Promise.reject(error)),
    );
  return new Map((await Promise.all(STREAMS.map(read))).flat());
}

async function otherStreams(bus: Bus): Promise<StoredStream[]> {
  const all: StoredStream[] = [];
  for (;;) {
    type Page = { total: number; streams: StoredStream[] | null; missing?: string[] };
    const page = await bus.connection.apiOnce<Page>("STREAM.LIST", { offset: all.length }, TIMEOUT_MS);
    if (page.missing?.length) throw new Error(`NATS cannot tell the size of ${page.missing.join(", ")}.`);
    all.push(...(page.streams ?? []));
    if (!page.streams?.length || all.length >= page.total) break;
  }
  return all.filter(({ config }) => !STREAMS.some((role) => bus[role].name === config.name));
}

async function checkStreams(bus: Bus, needs: Needs): Promise<Verdict> {
  try {
    if (needs.streams.has("state")) await requireInstallation(bus);
  } catch (error) {
    const [, message, fix] = /^(The stream .*?\.) ((?:Choose|Upgrade) .*)$/s.exec(messageOf(error)) ?? [];
    if (error instanceof BusError && message && fix) return failed(message, fix);
    throw error;
  }
  return judgeStreams(needs);
}

async function checkReplicas(bus: Bus, needs: Needs, given: readonly Greeting[], account?: Account): Promise<Verdict> {
  if (!bus.connection.transport.clustered) return judgeReplicas(needs, 1, 1);
  const holds = ({ jetstream, domain }: Greeting): boolean =>
    Boolean(jetstream) && (!account || domain === account.domain);
  // A server announces each of its addresses, so their number is only an upper bound.
  const announced = [...new Set(given.filter(holds).flatMap(({ connect_urls: urls = [] }) => urls))];
  const isSettled = [...needs.streams.values()].some(
    ({ config }) => config.num_replicas >= Math.max(needs.replicas, 2),
  );
  const peers = isSettled || announced.length === 0 ? [] : await greetings(parseServers(announced.join()));
  const seen = new Set([...given, ...peers].filter(holds).map(({ server_id: id }) => id)).size;
  return judgeReplicas(needs, seen, announced.length || Infinity);
}

async function examineBus(bus: Bus, config: Config, options: NatsOptions, installed?: Installed): Promise<NatsReport> {
  const { connection } = bus;
  const greeted = greetings(parseServers(options.address.url));
  const connected: Finding = { check: "NATS", ...ok(`Connected to ${natsEndpoint(options.address).description}.`) };
  const streams = await ownStreams(bus).catch(asError);
  if (streams instanceof Error) return cutShort([connected], "JetStream", whyNoJetStream(streams));

  const replicas = installed?.busReplicas ?? config.bus.replicas;
  const needs: Needs = { replicas, maxBytes: config.bus.maxBytes, members: installed?.members ?? 3, streams };
  const sensitive = config.plans.filter((plan) => plan.sensitive);
  const ofStreams = await examine("NATS streams", () => checkStreams(bus, needs));
  // A request that a service's own user may not make ends the connection, so those come last.
  const sealed = await newestSealed(bus, sensitive, [...streams.keys()]).catch(asError);
  const asked = await connection.apiOnce<Account>("INFO", undefined, TIMEOUT_MS).catch(asError);
  const account = asked instanceof Error ? undefined : asked;
  const findings = await Promise.all([
    examine("NATS version", async () => judgeVersion(await greeted, account)),
    examine("NATS max_payload", () => judgePayload(connection.transport.maxPayloadBytes)),
    examine("NATS replicas", async () => checkReplicas(bus, needs, await greeted, account)),
    examine("NATS account", async () =>
      asked instanceof Error
        ? unknown(asked.message, "Run this as a user who may publish to $JS.API.INFO and $JS.API.STREAM.LIST.")
        : judgeAccount(asked, needs, await otherStreams(bus)),
    ),
    examine("NATS storage", async () => judgeServerStorage(needs, account, await storageOf(options.monitors))),
  ]);
  return { findings: [connected, { check: "JetStream", ...ok("It is on.") }, ofStreams, ...findings], sealed };
}

export async function checkNats(
  config: Config,
  options: NatsOptions,
  installed: Promise<Installed | undefined>,
): Promise<NatsReport> {
  const settings = { address: options.address, installation: config.name, keyring: new Keyring() };
  const bus = await Bus.open({ ...settings, clientName: "reckon doctor" }).catch(asError);
  if (bus instanceof Error) return cutShort([], "NATS", whyNoConnection(bus, config, options));
  try {
    return await examineBus(bus, config, options, await installed);
  } finally {
    bus.close();
  }
}
