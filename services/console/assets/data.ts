// A page asks for what it shows while it renders. Whatever the last render asked for is kept fresh.
import type { Answers } from "../api.js";
import { withQuery, type Query } from "./address.js";

export interface Failure {
  /** 0 if the console itself did not answer. */
  readonly status: number;
  readonly message: string;
}

export interface Loaded<T> {
  /** The last answer, which stays while the console cannot be reached. */
  value?: T;
  failure?: Failure;
}

/** Why the page shows old answers, and when the oldest came, by the browser's clock. */
export interface Outage extends Failure {
  readonly answeredAtMs: number;
}

interface Subscription extends Loaded<unknown> {
  readonly route: keyof Answers;
  readonly stop: AbortController;
  used: boolean;
  /** Absent while `value` is the answer to another query. */
  answeredAtMs?: number;
}

const TOKEN = "reckon-token";
const POLL_MS = 1000;
/** The pause between polls is this many times a request's duration, so that an open tab puts little load on the bus. */
const REST_FACTOR = 10;
const LONGEST_REST_MS = 60_000;
/** Every page asks for this route, which is quick. So its silence means an outage, where another may just be slow. */
const PULSE = "overview";
/** With `POLL_MS`, this is under 5 s. It is longer than the console takes to notice and name a silent bus. */
const OVERDUE_MS = 3500;
const GIVE_UP_MS = 10_000;
const NO_ANSWER = { status: 0, message: "The console does not answer. Check that it runs and can be reached." };

const subscriptions = new Map<string, Subscription>();
export const updates = new EventTarget();
/** Ends all requests under way. When one has hung on a dead connection, so have the others. */
let underWay = new AbortController();

const announce = (): void => void updates.dispatchEvent(new Event("change"));

/** No token has other characters, and `fetch` throws on some of them. */
const printable = (token: string): string => token.replace(/[^!-~]/g, "%00");

function giveUp(): void {
  underWay.abort();
  underWay = new AbortController();
}

async function request(url: string, stop: AbortSignal): Promise<Loaded<unknown>> {
  const token = localStorage.getItem(TOKEN);
  const headers: HeadersInit = token ? { authorization: `Bearer ${printable(token)}` } : {};
  const response = await fetch(url, { headers, signal: AbortSignal.any([stop, underWay.signal]) });
  const { ok, status } = response;
  const isJson = response.headers.get("content-type")?.startsWith("application/json");
  const body = isJson ? ((await response.json()) as { error?: unknown }) : undefined;
  if (ok && body) return { value: body };
  if (typeof body?.error === "string") return { failure: { status, message: body.error } };
  return { failure: { status: 0, message: `A proxy answered in place of the console, with status ${status}.` } };
}

function fail(subscription: Subscription, failure: Failure): void {
  subscription.failure = failure;
  const isRefusal = failure.status > 0 && failure.status < 500;
  if (isRefusal || subscription.answeredAtMs === undefined) subscription.value = undefined;
}

async function ask(url: string, subscription: Subscription): Promise<void> {
  const isPulse = subscription.route === PULSE;
  const onOverdue = (): void => {
    if (isPulse) fail(subscription, subscription.failure ?? NO_ANSWER);
    else if (subscription.answeredAtMs === undefined) subscription.value = undefined;
    announce();
  };
  const timers = [setTimeout(onOverdue, OVERDUE_MS), isPulse ? setTimeout(giveUp, GIVE_UP_MS) : undefined];
  const answer = await request(url, subscription.stop.signal).catch((): Loaded<unknown> => ({ failure: NO_ANSWER }));
  for (const timer of timers) clearTimeout(timer);
  if (answer.failure) fail(subscription, answer.failure);
  else Object.assign(subscription, { value: answer.value, failure: undefined, answeredAtMs: Date.now() });
  announce();
}

/** A tab that is shown again asks at once. */
function rest(delayMs: number): Promise<void> {
  return new Promise((resolve) => {
    const end = (): void => {
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", end);
      resolve();
    };
    const timer = setTimeout(end, delayMs);
    document.addEventListener("visibilitychange", end);
  });
}

async function poll(url: string, subscription: Subscription): Promise<void> {
  // One slow answer is often the building of an index, so the quicker of the last two counts.
  let tookMs = 0;
  for (let first = true; !subscription.stop.signal.aborted; first = false) {
    const startedAtMs = performance.now();
    if (first || !document.hidden) await ask(url, subscription);
    const beforeMs = tookMs;
    tookMs = subscription.failure || subscription.route === PULSE ? 0 : performance.now() - startedAtMs;
    await rest(Math.max(POLL_MS, Math.min(REST_FACTOR * Math.min(beforeMs, tookMs), LONGEST_REST_MS)));
  }
}

/** With `keep`, the answer to the route's previous query stays for a moment, unless the new one fails. */
export function use<Route extends keyof Answers>(
  route: Route,
  query: Query = {},
  keep = false,
): Loaded<Answers[Route]> {
  const url = withQuery(`/api/${route}`, query);
  let subscription = subscriptions.get(url);
  if (!subscription) {
    const value = keep && !outage() ? [...subscriptions.values()].find((one) => one.route === route)?.value : undefined;
    subscriptions.set(url, (subscription = { route, value, stop: new AbortController(), used: true }));
    void poll(url, subscription);
  }
  subscription.used = true;
  return subscription as Loaded<Answers[Route]>;
}

/** Of what this render has asked for so far. */
export function outage(): Outage | undefined {
  const stale = [...subscriptions.values()].flatMap(({ used, value, failure, answeredAtMs }) =>
    used && value !== undefined && failure && answeredAtMs !== undefined ? [{ ...failure, answeredAtMs }] : [],
  );
  return stale[0] && { ...stale[0], answeredAtMs: Math.min(...stale.map(({ answeredAtMs }) => answeredAtMs)) };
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
  if (token) localStorage.setItem(TOKEN, token.trim());
  else localStorage.removeItem(TOKEN);
  for (const { stop } of subscriptions.values()) stop.abort();
  subscriptions.clear();
  announce();
}
