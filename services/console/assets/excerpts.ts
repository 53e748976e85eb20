// Shortens two long texts to the places where they differ.

/** So many equal characters in a row end an edit. */
const ANCHOR = 32;
const CONTEXT = 40;
const [MOST_EDITS, LONGEST_EDIT] = [20, 600];

type Range = readonly [start: number, end: number];

/** The nearest place after a difference from which the texts agree again, or else their ends. */
function rejoin(a: string, b: string, fromA: number, fromB: number): [number, number] {
  const [seenA, seenB] = [new Map<string, number>(), new Map<string, number>()];
  for (let step = 0; fromA + step + ANCHOR <= a.length || fromB + step + ANCHOR <= b.length; step++) {
    const [atA, atB] = [fromA + step, fromB + step];
    const [pieceA, pieceB] = [a.slice(atA, atA + ANCHOR), b.slice(atB, atB + ANCHOR)];
    if (pieceA.length === ANCHOR && !seenA.has(pieceA)) seenA.set(pieceA, atA);
    if (pieceB.length === ANCHOR && !seenB.has(pieceB)) seenB.set(pieceB, atB);
    const [inB, inA] = [seenB.get(pieceA), seenA.get(pieceB)];
    if (inB !== undefined) return [atA, inB];
    if (inA !== undefined) return [inA, atB];
  }
  return [a.length, b.length];
}

/** Outside these ranges the texts are equal. The last one holds all the edits that are too many. */
function editsOf(before: string, after: string): [Range, Range][] {
  let tail = 0;
  while (tail < Math.min(before.length, after.length) && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  const [a, b] = [before.slice(0, before.length - tail), after.slice(0, after.length - tail)];
  const edits: [Range, Range][] = [];
  for (let [atA, atB] = [0, 0]; ;) {
    while (atA < a.length && a[atA] === b[atB]) [atA, atB] = [atA + 1, atB + 1];
    if (atA === a.length && atB === b.length) return edits;
    const [endA, endB] = edits.length + 1 < MOST_EDITS ? rejoin(a, b, atA, atB) : [a.length, b.length];
    edits.push([
      [atA, endA],
      [atB, endB],
    ]);
    [atA, atB] = [endA, endB];
  }
}

function excerpt(text: string, edits: readonly Range[]): string {
  let [shown, done] = ["", 0];
  const show = (start: number, end: number, gap: string): void => {
    shown += (start > done ? gap : "") + text.slice(Math.max(start, done), end);
    done = Math.max(done, end);
  };
  for (const [start, end] of edits) {
    const left = end - start - LONGEST_EDIT;
    show(start - CONTEXT, left > 0 ? start + LONGEST_EDIT / 2 : end + CONTEXT, " … ");
    if (left > 0) show(end - LONGEST_EDIT / 2, end + CONTEXT, ` … (${left} more characters, with edits) … `);
  }
  return done < text.length ? `${shown} …` : shown;
}

/** Each text with `…` for what the two have in common. Where it leaves out a part of an edit, it says so. */
export function excerpts(before: string, after: string): [string, string] {
  const edits = editsOf(before, after);
  return [
    excerpt(
      before,
      edits.map(([range]) => range),
    ),
    excerpt(
      after,
      edits.map(([, range]) => range),
    ),
  ];
}
