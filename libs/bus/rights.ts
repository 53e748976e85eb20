/** The services that can each have a NATS user with only their own subjects. */
export const NATS_SERVICES = ["watcher", "reconciler", "writer"] as const;
export type NatsService = (typeof NATS_SERVICES)[number];

/** Where the answers to a service's own user go. It lies outside `_INBOX`, which other users can often read. */
export function natsInboxPrefix(installation: string, service: NatsService): string {
  return `_INBOX_${installation}_${service}`;
}

/**
 * Whether a connection may create and change streams, and remove messages from the logs. NATS 2.9 cannot be asked, and
 * an attempt would be logged as a violation. So the two users that may not are known by their inboxes.
 */
export function managesStreams(installation: string, inbox: string): boolean {
  const limited: readonly NatsService[] = ["reconciler", "writer"];
  return !limited.some((service) => inbox.startsWith(`${natsInboxPrefix(installation, service)}.`));
}
