// A page asks for what it shows while it renders. Whatever the last render asked for is kept fresh.
import type { Answers } from "../api.js";
import { withQuery, type Query } from "./address.js";

export interface Loaded<T> {
  /** The last answer, which stays while the console cannot be reached. */
  value?: T;
  /** `status` is 0 if nothing answered. */
  failure?: { readonly status: number; readonly message: string };
}

interface Subscription extends Loaded<unknown> {
  readonly route: string;
  readonly stop: AbortController;
  used: boolean;
}

const TOKEN = "reckon-token";
const POLL_MS = 1000;
/** The pause between polls is this many times a request's duration, so that an open tab puts little load on the bus. */
const REST_FACTOR = 10;
const LONGEST_REST_MS = 60_000;

const subscriptions = new Map<string, Subscription>();
export const updates = new EventTarget();

async function ask(url: string, subscription: Subscription): Promise<void> {
  const token = localStorage.getItem(TOKEN);
  try {
    const headers: HeadersInit = token ? { authorization: `Bearer ${token}` } : {};
    const response = await fetch(url, { headers, signal: subscription.stop.signal });
    const body = (await response.json()) as { error: string };
    subscription.failure = response.ok ? undefined : { status: response.status, message: body.error };
    if (response.status < 500) subscription.value = response.ok ? body : undefined;
  } catch {
    subscription.failure = { status: 0, message: "The console does not answer. Is reckon console still running?" };
  }
}

async function poll(url: string, subscription: Subscription): Promise<void> {
  // One slow answer is often the building of an index, so the quicker of the last two counts.
  let tookMs = 0;
  for (let first = true; !subscription.stop.signal.aborted; first = false) {
    const startedAtMs = performance.now();
    if (first || !document.hidden) {
      await ask(url, subscription);
      updates.dispatchEvent(new Event("change"));
    }
    const beforeMs = tookMs;
    tookMs = subscription.failure ? 0 : performance.now() - startedAtMs;
    const restMs = Math.min(REST_FACTOR * Math.min(beforeMs, tookMs), LONGEST_REST_MS);
    await new Promise((resolve) => setTimeout(resolve, Math.max(POLL_MS, restMs)));
  }
}

/** With `keep`, the answer to the route's previous query stays until the new one is there. */
export function use<Route extends keyof Answers>(
  route: Route,
  query: Query = {},
  keep = false,
): Loaded<Answers[Route]> {
  const url = withQuery(`/api/${route}`, query);
  let subscription = subscriptions.get(url);
  if (!subscription) {
    const value = keep ? [...subscriptions.values()].find((one) => one.route === route)?.value : undefined;
    subscriptions.set(url, (subscription = { route, value, stop: new AbortController(), used: true }));
    void poll(url, subscription);
  }
  subscription.used = true;
  return subscription as Loaded<Answers[Route]>;
}

/** Ends what nobody has asked for since the last call. */
export function dropUnused(): void {
  for (const [url, subscription] of subscriptions) {
    if (!subscription.used) {
      subscription.stop.abort();
      subscriptions.delete(url);
    }
    subscription.used = false;
  }
}

export function hasToken(): boolean {
  return localStorage.getItem(TOKEN) !== null;
}

/** Keeps the token in localStorage. A cookie would also be sent to every other port of the same host. */
export function setToken(token: string | undefined): void {
  if (token) localStorage.setItem(TOKEN, token.trim().replace(/[^!-~]/g, "?"));
  else localStorage.removeItem(TOKEN);
  for (const { stop } of subscriptions.values()) stop.abort();
  subscriptions.clear();
  updates.dispatchEvent(new Event("change"));
}
