// Where the keyboard's focus goes when a render adds or removes what had it.
const stops = (): HTMLElement[] => [...document.querySelectorAll<HTMLElement>("[data-stop]")];
const wanting = (): HTMLElement | null => document.querySelector<HTMLElement>("[autofocus]");

/** A new field that asks for the focus gets it. If the focused row leaves the page, the one in its place takes over. */
export function keepingFocus(render: () => void): void {
  const [focused, main, field] = [document.activeElement, document.querySelector("main"), wanting()];
  const place = stops().findIndex((stop) => stop === focused);
  render();
  if (wanting() && wanting() !== field) wanting()?.focus();
  else if (place >= 0 && !focused?.isConnected && main?.isConnected)
    (stops()[place] ?? stops().at(-1))?.focus({ preventScroll: true });
}
