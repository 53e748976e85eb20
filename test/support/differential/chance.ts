import { seededRandom } from "../../../libs/core/run/random.js";

export function chanceFrom(seed: number) {
  const random = seededRandom(seed);
  const pick = (...options) => options[Math.floor(random() * options.length)];
  const shuffled = (items) =>
    items
      .map((item) => [random(), item])
      .sort(([a], [b]) => a - b)
      .map(([, item]) => item);
  return {
    pick,
    shuffled,
    odds: (share) => random() < share,
    /** One of the options, or nothing. */
    maybe: (...options) => (random() < 0.6 ? pick(...options) : undefined),
    /** Any of the items, in any order. */
    some: (...items) => shuffled(items.filter(() => random() < 0.6)),
    /** The first item and any of the others, in any order. */
    several: (first, ...others) => shuffled([first, ...others.filter(() => random() < 0.6)]),
  };
}
