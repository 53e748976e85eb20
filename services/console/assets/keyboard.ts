import { go } from "./address.js";

export const SHORTCUTS = [
  ["/", "Find an object"],
  ["j k", "Move to the next or previous row"],
  ["Enter", "Open it"],
  ["1 2 3 4", "Overview, Failing, Timers, Objects"],
  ["t", "Switch between light and dark"],
  ["?", "Show this list"],
] as const;

const THEME = "reckon-theme";

export function applyTheme(): void {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
}

/** Switches between following the system's theme and a stored choice of the opposite one. */
export function switchTheme(): void {
  if (localStorage.getItem(THEME)) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark");
  applyTheme();
}

export function switchHelp(): void {
  const dialog = document.querySelector("dialog");
  if (dialog?.open) dialog.close();
  else dialog?.showModal();
}

function move(step: 1 | -1): void {
  const stops = [...document.querySelectorAll<HTMLElement>("[data-stop]")];
  const at = stops.findIndex((stop) => stop === document.activeElement);
  stops[at < 0 ? 0 : at + step]?.focus();
}

function startSearch(): void {
  const input = document.querySelector<HTMLInputElement>("#search");
  input?.focus();
  input?.select();
}

const ACTIONS = new Map<string, () => void>([
  ["/", startSearch],
  ["j", () => move(1)],
  ["k", () => move(-1)],
  ["t", switchTheme],
  ["?", switchHelp],
  ...["/", "/failing", "/timers", "/objects"].map((path, at) => [String(at + 1), () => go(path)] as const),
]);

function actionFor({ key, target }: KeyboardEvent): (() => void) | undefined {
  if (target instanceof HTMLInputElement) {
    if (key === "Escape") return () => target.blur();
    return target.id === "search" && ["ArrowDown", "Enter"].includes(key) ? () => move(1) : undefined;
  }
  const onRow = target instanceof Element && target.hasAttribute("data-stop");
  return ACTIONS.get(onRow && key === "ArrowDown" ? "j" : onRow && key === "ArrowUp" ? "k" : key);
}

export function onKey(event: KeyboardEvent): void {
  const action = event.ctrlKey || event.metaKey || event.altKey || event.isComposing ? undefined : actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
}
