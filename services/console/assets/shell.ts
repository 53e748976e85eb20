// What surrounds every page, and what stands in for one.
import type { Overview } from "../status-routes.js";
import { param } from "./address.js";
import { hasToken, type Loaded, type Outage } from "./data.js";
import { h, type Child } from "./dom.js";
import { duration, moment, number } from "./format.js";
import { SHORTCUTS } from "./keyboard.js";
import { badge, empty, notice, type Page } from "./parts.js";

function health({ value, failure }: Loaded<Overview>, outage: Outage | undefined): Child {
  if (outage) return badge("bad", "stale");
  if (failure) return failure.status !== 401 && badge("bad", "offline");
  if (!value?.pipeline) return value && badge("info", "history file");
  return value.pipeline.problems.length > 0 ? h("a", { href: "/" }, badge("warn", "degraded")) : badge("good", "live");
}

/** With timers that cannot be read, the count is a lower bound. */
function failingBadge({ value }: Loaded<Overview>): Child {
  const controllers = value?.pipeline?.controllers ?? [];
  const failing = controllers.reduce((sum, one) => sum + one.failing, 0);
  const isExact = controllers.every(({ unknown }) => unknown === 0);
  return failing > 0 ? badge("bad", `${number(failing)}${isExact ? "" : "+"}`) : !isExact && badge("warn", "?");
}

export function outageNotice({ message, answeredAtMs }: Outage): Element {
  const age = duration(Math.max(1000, Date.now() - answeredAtMs));
  const lead = h("strong", "This is the last known state, of ", moment(answeredAtMs), `, ${age} ago. `);
  return h("aside.outage", notice("bad", lead, message));
}

export function topBar(overview: Loaded<Overview>, outage: Outage | undefined): Element {
  const tab = (href: string, ...text: Child[]): Element =>
    h("a", { href, "aria-current": `/${location.pathname.split("/")[1]}` === href && "page" }, text);
  const search = { id: "search", type: "search", value: param("q"), autocomplete: "off", spellcheck: "false" };
  return h(
    "header.top",
    h(
      "a.brand",
      { href: "/" },
      h("img", { src: "/assets/icon.svg", alt: "" }),
      "Reckon",
      h("span.dim", overview.value?.installation),
    ),
    h(
      "nav",
      { "aria-label": "Pages" },
      tab("/", "Overview"),
      tab("/failing", "Failing", failingBadge(overview)),
      tab("/timers", "Timers"),
      tab("/objects", "Objects"),
    ),
    h(
      "label.search",
      h("input", { ...search, placeholder: "Find an object", "aria-label": "Find an object" }),
      h("kbd", "/"),
    ),
    h("span.health", health(overview, outage)),
    h("button", { "data-action": "theme", "aria-label": "Switch between light and dark", title: "Light or dark" }, "◐"),
    h("button", { "data-action": "help", "aria-label": "Keyboard shortcuts", title: "Keyboard shortcuts" }, "?"),
    hasToken() && overview.value && h("button", { "data-action": "sign-out" }, "Sign out"),
  );
}

export function helpDialog(): Element {
  const lines = SHORTCUTS.map(([keys, text]) => [
    h(
      "dt",
      keys.split(" ").map((key) => h("kbd", key)),
    ),
    h("dd", text),
  ]);
  return h(
    "dialog",
    { "aria-label": "Keyboard shortcuts" },
    h("h2", "Keyboard"),
    h("dl", lines),
    h("button", { "data-action": "help" }, "Close"),
  );
}

export function signInPage(): Page {
  const content = h(
    "form.card.sign-in",
    h("h1", "Sign in"),
    h("p.dim", "Give the value of ", h("code", "RECKON_CONSOLE_TOKEN"), " that this console was started with."),
    h("input", { type: "password", name: "token", required: true, autofocus: true, "aria-label": "Token" }),
    hasToken() && h("p.error", { role: "alert" }, "That is not the token."),
    h("button", "Open the console"),
  );
  return { title: "Sign in", content };
}

export function waitingPage({ failure }: Loaded<Overview>): Page {
  const hint = [failure?.message, h("br"), "This page goes on by itself once that is mended."];
  return { title: "Waiting", content: failure && h("section.card", empty("Nothing to show yet", hint)) };
}

export function missingPage(): Page {
  return { title: "Not found", content: empty("There is no such page", h("a", { href: "/" }, "Go to the overview")) };
}
