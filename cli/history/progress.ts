const [TERMINAL_EVERY_MS, LOG_EVERY_MS] = [200, 5000];
const BAR = 24;

/** Shows on standard error how far a long job has got: a bar on a terminal, a line now and then elsewhere. */
export class Progress {
  #shownAtMs: number;
  #drawn = false;

  constructor(
    private readonly output: Pick<NodeJS.WriteStream, "write" | "isTTY"> = process.stderr,
    private readonly nowMs: () => number = Date.now,
  ) {
    this.#shownAtMs = nowMs();
  }

  update(fraction: number, text: () => string): void {
    const { output } = this;
    if (this.nowMs() - this.#shownAtMs < (output.isTTY ? TERMINAL_EVERY_MS : LOG_EVERY_MS)) return;
    this.#shownAtMs = this.nowMs();
    const done = Math.min(1, Math.max(0, fraction || 0));
    const told = `${Math.floor(done * 100)}%  ${text()}`;
    this.#drawn = output.isTTY;
    output.write(
      output.isTTY ? `\r${"█".repeat(Math.round(done * BAR)).padEnd(BAR, "░")} ${told}\u001b[K` : `${told}\n`,
    );
  }

  /** Call it before printing anything else. */
  clear(): void {
    if (this.#drawn) this.output.write("\r\u001b[K");
    this.#drawn = false;
  }
}
