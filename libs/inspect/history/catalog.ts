// What a log says about itself: its sources, its members, and where its history begins.
import { decisionBatchSchema } from "../../protocol/decision.js";
import { markerSchema, type Marker } from "../../protocol/event.js";
import { retentionSchema, type Horizon } from "../../protocol/retention.js";
import { SOURCE_LIST, sourceListSchema } from "../../protocol/run-index.js";
import { isSharded } from "../../protocol/shard.js";
import type { Primaries, Source } from "../../protocol/source.js";
import { installationSchema, memberSchema, type Member } from "../../protocol/state.js";
import { subjects } from "../../protocol/subjects.js";
import { History, ownerOf, type Decoded } from "./history.js";

/** Each source's last marker, oldest first. The watcher's list spares the bus a search of all subjects. */
async function lastMarkers(history: History): Promise<Decoded<Marker>[]> {
  const { log } = history;
  const list = (await new History(log).one("state", SOURCE_LIST, sourceListSchema))?.value;
  if (!list) {
    const markers: Decoded<Marker>[] = [];
    const options = { filter: subjects.allMarkers, from: "last-per-subject" } as const;
    for await (const marker of history.read("events", markerSchema, options)) markers.push(marker);
    return markers;
  }
  const ids = new Set(list.ids);
  const since = { filter: subjects.allMarkers, from: { sinceMs: list.beforeMs }, headersOnly: true };
  for await (const batch of log.events.scan(since)) for (const message of batch) ids.add(ownerOf(message));
  const markers = await Promise.all([...ids].map((id) => history.one("events", subjects.marker(id), markerSchema)));
  return markers.filter((marker) => marker !== undefined).sort((a, b) => a.seq - b.seq);
}

/** Every source that was ever listed, by ID. */
export async function recordedSources(history: History): Promise<Map<string, Source>> {
  return new Map((await lastMarkers(history)).map(({ value: { source } }) => [source.id, source]));
}

/** Every list-and-watch that there has been: the sources, with each sharded one replaced by its shards. */
export async function recordedWatches(history: History): Promise<Source[]> {
  const sources = [...(await recordedSources(history)).values()];
  const shards = new Map<string, Source>();
  const options = { filter: subjects.shardMarkers("*"), from: "last-per-subject" } as const;
  for await (const { value } of sources.some(isSharded) ? history.read("events", markerSchema, options) : [])
    shards.set(`${value.source.id} ${value.source.shard}`, value.source);
  return [...sources.filter((source) => !isSharded(source)), ...shards.values()];
}

/** Each member's last heartbeat, however old. */
export async function recordedMembers(history: History): Promise<Decoded<Member>[]> {
  const members = new Map<string, Decoded<Member>>();
  for await (const member of history.read("state", memberSchema, { filter: subjects.member("*") }))
    members.set(member.value.id, member);
  return [...members.values()];
}

/** Each controller's `for` sources: as a worker advertises them, else as its latest decision had them. */
export async function recordedPrimaries(history: History): Promise<Map<string, Primaries>> {
  const found = new Map<string, Primaries>();
  for await (const { value } of history.read("decisions", decisionBatchSchema, { from: "last-per-subject" }))
    found.set(value.controller, { primary: value.primary, primaries: value.primaries });
  for (const { value } of (await recordedMembers(history)).sort((a, b) => a.seq - b.seq))
    for (const [name, { primary, primaries }] of Object.entries(value.controllers))
      if (primary) found.set(name, { primary, primaries });
  return found;
}

/** `undefined` if nothing has been removed. */
export async function historyFloor(history: History): Promise<Horizon | undefined> {
  return (await history.one("state", subjects.retention, retentionSchema))?.value.floor;
}

/** It changes when the bus is found to have lost data. */
export async function recordedGeneration(history: History): Promise<string | undefined> {
  return (await history.one("state", subjects.installation, installationSchema))?.value.generation;
}
