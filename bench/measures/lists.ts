import { defineController, kinds, type ListQuery } from "../../libs/sdk/index.js";
import { testController, type TestObject } from "../../libs/testing/index.js";
import { alternating, type Measure } from "../measure.js";
import { median } from "../statistics.js";

const [MATCHES, LISTS, RUNS] = [100, 20, 50];

/** `app` and `zone` are on every object. One sorts before `group` and one after, in case a selector is sorted. */
const QUERIES = {
  narrow: (group: string) => ({ group }),
  wideFirst: (group: string) => ({ app: "shop", group }),
  wideLast: (group: string) => ({ group, zone: "east" }),
} satisfies Record<string, (group: string) => ListQuery["labels"]>;
type Subject = keyof typeof QUERIES;
const SUBJECTS = Object.keys(QUERIES) as Subject[];

/** `ctx.list` in the runs of the test kit, which has the workers' engine. The queries take turns, run by run. */
export const lists: Measure = {
  name: "lists",
  sizes: ["objects"],
  async run({ objects, rounds }, note) {
    const groups = Math.ceil(objects / MATCHES);
    const pods = Array.from({ length: groups * MATCHES }, (_, index) => ({
      apiVersion: "v1",
      kind: "Pod",
      metadata: { name: `pod-${index}`, labels: { app: "shop", group: String(index % groups), zone: "east" } },
    }));
    const micros = new Map<string, number[]>();
    let turn = 0;
    const lister = defineController({
      name: "lister",
      for: kinds.ConfigMap,
      reads: [kinds.Pod],
      reconcile({ data }, ctx) {
        const subject = data?.subject as Subject;
        const asked = Array.from({ length: LISTS }, () => String(turn++ % groups));
        const startedAtMs = performance.now();
        const answers = asked.map((group) => ctx.list(kinds.Pod, { labels: QUERIES[subject](group) }));
        const tookMs = performance.now() - startedAtMs;
        const isRight = answers.every(
          (found, at) =>
            found.length === MATCHES && found.every(({ metadata }) => metadata.labels?.group === asked[at]),
        );
        if (isRight) micros.get(subject)?.push((tookMs * 1000) / LISTS);
      },
    });
    const asker = (subject: Subject): TestObject => ({
      ...{ apiVersion: "v1", kind: "ConfigMap" },
      ...{ metadata: { name: subject.toLowerCase(), namespace: "default" }, data: { subject } },
    });
    const kit = testController(lister, { objects: [...pods, ...SUBJECTS.map(asker)] });
    // These runs build the indexes.
    await kit.settle();
    for (let round = 0; round < rounds; round++) {
      for (const subject of SUBJECTS) micros.set(subject, []);
      for (const subject of alternating(SUBJECTS, RUNS)) {
        kit.enqueue({ name: subject.toLowerCase(), namespace: "default" });
        await kit.step();
      }
      for (const [subject, times] of micros) {
        if (times.length !== RUNS) throw new Error(`Only ${times.length} of ${RUNS} runs listed the right objects.`);
        note(subject, { listMicros: median(times) });
      }
    }
  },
};
