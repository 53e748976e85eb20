import type { Cursor } from "../../protocol/state.js";

type Mark = Cursor["from"];

/** Where a successor can find a trigger again: an object by its key, or a listed event by its position. */
export interface Place {
  readonly type: Cursor["type"];
  readonly source: string;
  readonly mark: Mark;
  /** The source is that of the `for` kind. */
  readonly primary: boolean;
  /** The trigger gives the same keys whenever it is asked, which a `map` or a `handler` need not. */
  readonly sure: boolean;
}

/** Naming this many keys costs little, and a cursor would make a successor run all that lies between them. */
const FEW = 16;

/** The waiting keys that one source's objects, or its listed events, have triggered. */
class Line {
  readonly keys = new Set<string>();
  /** By mark. Those of keys that have left are skipped when they come first. */
  #entries: { readonly key: string; readonly mark: Mark }[] = [];
  #head = 0;
  #isSorted = true;
  #through: Mark;

  constructor(readonly place: Place) {
    this.#through = place.mark;
  }

  /** The keys of a start run in the order of their own objects, so no finished one lies between them. */
  get isShort(): boolean {
    return this.keys.size <= FEW && !(this.place.type === "start" && this.place.primary);
  }

  add(key: string, mark: Mark): void {
    const isInOrder = mark >= this.#through;
    if (isInOrder) this.#through = mark;
    else this.#isSorted = false;
    if (!isInOrder || !this.keys.has(key)) this.#entries.push({ key, mark });
    this.keys.add(key);
  }

  cursor(): Cursor {
    if (!this.#isSorted) {
      this.#entries = this.#entries.slice(this.#head).sort((a, b) => Number(a.mark > b.mark) - Number(a.mark < b.mark));
      [this.#head, this.#isSorted] = [0, true];
    }
    let first = this.#entries[this.#head];
    while (first && !this.keys.has(first.key)) first = this.#entries[++this.#head];
    const { type, source } = this.place;
    return { type, source, from: first?.mark ?? this.#through, through: this.#through } as Cursor;
  }
}

export function isWithin(cursor: Cursor | undefined, mark: Mark): boolean {
  return cursor !== undefined && cursor.from <= mark && mark <= cursor.through;
}

export function cursorIn(cursors: readonly Cursor[] = [], type: Cursor["type"], source: string): Cursor | undefined {
  return cursors.find((one) => one.type === type && one.source === source);
}

/** The waiting keys of one partition that a checkpoint need not name, since a cursor stands for them. */
export class Backlog {
  /** Each has at least one key. */
  #lines: Line[] = [];

  has(key: string): boolean {
    return this.#lines.some(({ keys }) => keys.has(key));
  }

  /** Whether a successor would run the key even if it knew of no further trigger. */
  isSureOf(key: string): boolean {
    return this.#lines.some(({ keys, place }) => place.sure && keys.has(key));
  }

  add(key: string, place: Place): void {
    const known = this.#line(place.type, place.source);
    const line = known ?? new Line(place);
    if (!known) this.#lines.push(line);
    line.add(key, place.mark);
  }

  remove(key: string): void {
    for (const line of this.#lines)
      if (line.keys.delete(key) && line.keys.size === 0) this.#lines = this.#lines.filter((one) => one !== line);
  }

  cursor(type: Cursor["type"], source: string): Cursor | undefined {
    return this.#line(type, source)?.cursor();
  }

  keysIn(type: Cursor["type"], source: string): ReadonlySet<string> | undefined {
    return this.#line(type, source)?.keys;
  }

  /** What a checkpoint stores: these, and the keys that are too `few` for a cursor. */
  cursors(): Cursor[] {
    return this.#lines.flatMap((line) => (line.isShort ? [] : line.cursor()));
  }

  few(): string[] {
    return this.#lines.flatMap(({ isShort, keys }) => (isShort ? [...keys] : []));
  }

  #line(type: Cursor["type"], source: string): Line | undefined {
    return this.#lines.find(({ place }) => place.type === type && place.source === source);
  }
}
