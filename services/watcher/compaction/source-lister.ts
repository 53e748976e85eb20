import type { Bus } from "../../../libs/bus/bus.js";
import { FORMAT } from "../../../libs/protocol/format.js";
import { SOURCE_LIST } from "../../../libs/protocol/run-index.js";
import { subjects } from "../../../libs/protocol/subjects.js";

/** A reader looks for markers among about so many events at the most, outside a burst. */
const UNLISTED_EVENTS = 4096;
/** The next leader of the stream may stamp its messages by a clock that is behind. */
const CLOCK_SKEW_MS = 1000;

/** Keeps the list of the sources that have a marker, since finding them takes NATS a walk over every object's subject. */
export class SourceLister {
  readonly #ids = new Set<string>();
  #seq = 0;

  constructor(
    private readonly bus: Bus,
    private readonly signal: AbortSignal,
  ) {}

  async catchUp(): Promise<void> {
    const { events, state } = this.bus;
    const { lastSeq } = await events.info();
    const last = lastSeq - this.#seq >= UNLISTED_EVENTS ? await events.get(lastSeq) : undefined;
    if (!last) return;
    const from = this.#seq === 0 ? "last-per-subject" : { afterSeq: this.#seq };
    for await (const batch of events.scan({
      filter: subjects.allMarkers,
      from,
      headersOnly: true,
      signal: this.signal,
    }))
      for (const { subject } of batch) this.#ids.add(subject.slice(0, subject.indexOf(".")));
    const list = { v: FORMAT, ids: [...this.#ids], beforeMs: last.atMs - CLOCK_SKEW_MS };
    await state.publish(SOURCE_LIST, list, { summary: `${FORMAT} ${SOURCE_LIST}` });
    this.#seq = lastSeq;
  }
}
