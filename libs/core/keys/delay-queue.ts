interface Item<T> {
  readonly dueAtMs: number;
  readonly order: number;
  readonly value: T;
}

const isBefore = <T>(a: Item<T> | undefined, b: Item<T> | undefined): boolean =>
  a !== undefined && b !== undefined && (a.dueAtMs - b.dueAtMs || a.order - b.order) < 0;

/** Things to do at a virtual time: a binary heap, in which equal times keep their order. */
export class DelayQueue<T> {
  readonly #items: Item<T>[] = [];
  #added = 0;

  add(dueAtMs: number, value: T): void {
    const items = this.#items;
    let at = items.push({ dueAtMs, order: this.#added++, value }) - 1;
    for (let parent = (at - 1) >> 1; isBefore(items[at], items[parent]); at = parent, parent = (at - 1) >> 1)
      this.#swap(at, parent);
  }

  /** Removes the earliest, if it is due by this time. */
  takeDue(nowMs: number): Item<T> | undefined {
    const items = this.#items;
    if (!items[0] || items[0].dueAtMs > nowMs) return undefined;
    this.#swap(0, items.length - 1);
    const due = items.pop();
    for (let at = 0; ;) {
      const child = 2 * at + (isBefore(items[2 * at + 2], items[2 * at + 1]) ? 2 : 1);
      if (!isBefore(items[child], items[at])) return due;
      this.#swap(at, child);
      at = child;
    }
  }

  #swap(a: number, b: number): void {
    [this.#items[a], this.#items[b]] = [this.#items[b], this.#items[a]] as [Item<T>, Item<T>];
  }
}
