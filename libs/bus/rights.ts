/** The services that can each have a NATS user with only their own subjects. */
export const NATS_SERVICES = ["watcher", "reconciler", "writer"] as const;
export type NatsService = (typeof NATS_SERVICES)[number];

/** Where the answers to a service's own user go. It lies outside `_INBOX`, which other users can often read. */
export function natsInboxPrefix(installation: string, service: NatsService): string {
  return `_INBOX_${installation}_${service}`;
}
