// For a stack that a person runs from a terminal.

/** Aborts on Ctrl-C, SIGTERM or a closed terminal. npm repeats the signal, so further ones change nothing. */
export function interruption(): AbortSignal {
  const interrupted = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => interrupted.abort());
  return interrupted.signal;
}

export function shellWord(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** A shell command that sets these variables. */
export function exportLine(env: Readonly<Record<string, string>>): string {
  return ["export", ...Object.entries(env).map(([name, value]) => `${name}=${shellWord(value)}`)].join(" ");
}
