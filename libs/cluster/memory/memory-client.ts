import type { Cancel } from "../../platform/clock.js";
import type { Network } from "../../platform/wire.js";
import { DEFAULT_SILENCE_MS, type Call, type Cluster, type TextStream } from "../cluster.js";
import { apiError, UnreachableError } from "../errors.js";
import { describeAction } from "../resource.js";
import type { MemoryApiServer, Responder } from "./memory-api-server.js";

/** Calls an API server in memory. Each request has a connection of its own, so requests can overtake each other. */
export class MemoryClient implements Cluster {
  constructor(
    private readonly apiServer: Pick<MemoryApiServer, "handle" | "hangUp">,
    private readonly network: Network,
    private readonly onSend?: (call: Call) => void,
    readonly cluster = "default",
    readonly server = new URL("memory://cluster"),
  ) {}

  async call<T>(call: Call): Promise<T> {
    return JSON.parse(await this.text(call)) as T;
  }

  async text(call: Call): Promise<string> {
    const response = await this.stream(call);
    return (await response.read().finally(() => response.close())) ?? "";
  }

  stream(call: Call): Promise<TextStream> {
    const { apiServer, network } = this;
    const { signal, silenceMs = DEFAULT_SILENCE_MS } = call;
    const action = describeAction(call.verb, call.resource);
    return new Promise((resolve, reject) => {
      call.beforeSend?.();
      this.onSend?.(call);
      const sent = {
        ...call,
        body: call.body === undefined ? undefined : (JSON.parse(JSON.stringify(call.body)) as unknown),
      };
      let unread = "";
      let ending: "complete" | Error | undefined;
      let wake: (() => void) | undefined;
      let cancelTimeout: Cancel | undefined;

      const end = (how: "complete" | Error): void => {
        ending ??= how;
        cancelTimeout?.();
        signal?.removeEventListener("abort", fail);
        wire.close();
        reject(ending);
        wake?.();
      };
      const fail = (): void =>
        end(new UnreachableError(`Could not ${action}: no answer from the API server in memory`));
      const hear = (text: string): void => {
        if (ending) return;
        unread += text;
        cancelTimeout?.();
        cancelTimeout = network.clock.after(silenceMs, fail);
        wake?.();
      };
      const read = async (): Promise<string | undefined> => {
        while (unread === "" && !ending) await new Promise<void>((woken) => (wake = woken));
        if (unread === "" && ending instanceof Error) throw ending;
        const text = unread;
        unread = "";
        return text || undefined;
      };
      const head = (status: number, body: string | undefined): void => {
        if (status >= 300) return end(apiError(action, status, JSON.parse(body ?? "null")));
        hear(body ?? "");
        resolve({ read, close: () => end("complete") });
        if (body !== undefined) end("complete");
      };

      const responder: Responder = {
        head: (status, body) => wire.toClient(() => head(status, body)),
        write: (text) => wire.toClient(() => hear(text)),
        end: () => wire.toClient(() => end("complete")),
        reset: () => wire.toClient(fail),
      };
      const wire = network.dial({ client: fail, server: () => apiServer.hangUp(responder) });
      if (signal?.aborted) return fail();
      signal?.addEventListener("abort", fail);
      hear("");
      wire.toServer(() => apiServer.handle(sent, responder));
    });
  }
}
