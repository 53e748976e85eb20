// Renders the whole page again after each API answer and each change of address, and handles clicks, typing and forms.
import type { Overview } from "../status-routes.js";
import { go, here, objectInAddress, withQuery } from "./address.js";
import { dropUnused, outage, setToken, updates, use, type Loaded } from "./data.js";
import { h, morph } from "./dom.js";
import { keepingFocus } from "./focus.js";
import { setClock } from "./format.js";
import { applyTheme, onKey, switchHelp, switchTheme } from "./keyboard.js";
import { keysPage } from "./keys.js";
import { objectPage } from "./object.js";
import { overviewPage } from "./overview.js";
import type { Page } from "./parts.js";
import { searchPage } from "./search.js";
import { helpDialog, missingPage, outageNotice, signInPage, topBar, waitingPage } from "./shell.js";

function pageFor(overview: Loaded<Overview>): Page {
  const { value, failure } = overview;
  if (failure?.status === 401) return signInPage();
  if (!value) return waitingPage(overview);
  setClock(value.nowMs, value.pipeline !== undefined && !failure);
  const { pathname } = location;
  if (pathname === "/") return overviewPage(value);
  if (pathname === "/failing") return keysPage("failing", value);
  if (pathname === "/timers") return keysPage("timers", value);
  if (pathname === "/objects") return searchPage();
  const object = objectInAddress();
  return object ? objectPage(object) : missingPage();
}

function render(): void {
  const overview = use("overview");
  const { title, content } = pageFor(overview);
  const stale = outage();
  document.title = `${title} · Reckon`;
  const wanted = h(
    "div",
    topBar(overview, stale),
    stale && outageNotice(stale),
    h(stale ? "main.stale" : "main", { "data-key": location.pathname }, content),
    helpDialog(),
  );
  keepingFocus(() => morph(document.querySelector("#app") ?? document.body, wanted));
  dropUnused();
}

function onClick(event: MouseEvent): void {
  const target = event.target instanceof Element ? event.target.closest("a, button") : null;
  const action = target?.getAttribute("data-action");
  if (action === "theme") switchTheme();
  else if (action === "help") switchHelp();
  else if (action === "sign-out") setToken(undefined);
  else if (target instanceof HTMLAnchorElement && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(target.href);
  }
}

function onInput({ target }: Event): void {
  if (!(target instanceof HTMLInputElement) || target.id !== "search") return;
  if (location.pathname === "/objects") go(here({ q: target.value, limit: undefined }), { replace: true });
  else go(withQuery("/objects", { q: target.value }));
}

function onSubmit(event: SubmitEvent): void {
  event.preventDefault();
  setToken(String(new FormData(event.target as HTMLFormElement).get("token")));
}

/** A fragment is never sent to a server, so a link can carry the token without putting it in any log. */
function takeToken(): void {
  const [, token] = /^#token=(.+)/.exec(location.hash) ?? [];
  if (token === undefined) return;
  history.replaceState(null, "", here({}));
  setToken(token);
}

applyTheme();
takeToken();
addEventListener("hashchange", takeToken);
addEventListener("popstate", render);
addEventListener("keydown", onKey);
addEventListener("click", onClick);
addEventListener("input", onInput);
addEventListener("submit", onSubmit);
updates.addEventListener("change", render);
render();
