// What a log says about itself: its sources, its members, and where its history begins.
import { decisionBatchSchema } from "../../protocol/decision.js";
import { markerSchema } from "../../protocol/event.js";
import { retentionSchema, type Horizon } from "../../protocol/retention.js";
import { isSharded } from "../../protocol/shard.js";
import type { Primaries, Source } from "../../protocol/source.js";
import { installationSchema, memberSchema, type Member } from "../../protocol/state.js";
import { subjects } from "../../protocol/subjects.js";
import type { Decoded, History } from "./history.js";

/** Every source that was ever listed, by ID. */
export async function recordedSources(history: History): Promise<Map<string, Source>> {
  const sources = new Map<string, Source>();
  const options = { filter: subjects.allMarkers, from: "last-per-subject" } as const;
  for await (const { value } of history.read("events", markerSchema, options))
    sources.set(value.source.id, value.source);
  return sources;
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
