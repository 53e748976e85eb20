import { relative } from "node:path";
import { ForksPoolWorker } from "vitest/node";

const LAST_WORDS = 3000;
const nameOf = ({ filepath }) => relative(".", filepath);

/** Vitest reports a worker's death without its file or its cause. This adds them, as the run's last lines. */
class Witnessed extends ForksPoolWorker {
  name = "witnessed";
  #files = [];
  #said = "";
  #stopping = false;

  async start() {
    await super.start();
    this.fork.stderr.on("data", (piece) => (this.#said = (this.#said + piece).slice(-LAST_WORDS)));
    this.on("exit", (code, signal) => {
      if (this.#stopping) return;
      const ending = signal ? `was ended by ${signal}` : `exited with status ${code}`;
      const [file, ...earlier] = this.#files;
      const before = `Its earlier files, the latest first: ${earlier.join(" ") || "none"}`;
      process.once("exit", () => console.error(`${this.#said}\nA worker ${ending} in ${file}.\n${before}`));
    });
  }

  send(message) {
    // A lone worker is sent all its files at once.
    if (message.type === "run") this.#files.unshift(message.context.files.map(nameOf).join(" or "));
    super.send(message);
  }

  stop() {
    this.#stopping = true;
    return super.stop();
  }
}

export const pool = { name: "witnessed", createPoolWorker: (options) => new Witnessed(options) };
