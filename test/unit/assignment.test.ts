import fc from "fast-check";
import { expect, test } from "vitest";
import { shareOf, winningRevision } from "../../services/reconciler/partitions/assignment.js";

const member = (service, revision, more = {}) => ({
  id: service + revision,
  service,
  state: "active",
  joinedAtMs: 0,
  controllers: { c: { revision } },
  ...more,
});

test("the shares of the active workers add up to all partitions, and differ by at most one", () => {
  const workers = fc.array(fc.record({ joinedAtMs: fc.nat(3), state: fc.constantFrom("active", "draining") }), {
    maxLength: 40,
  });
  fc.assert(
    fc.property(workers, (others) => {
      const members = [{}, ...others].map((more, index) => member("reconciler", "r", { ...more, id: `w${index}` }));
      const shares = (state) =>
        members.filter((one) => one.state === state).map(({ id }) => shareOf(id, "c", "r", members));
      expect(shares("active").reduce((sum, share) => sum + share)).toBe(32);
      expect(Math.max(...shares("active")) - Math.min(...shares("active"))).toBeLessThanOrEqual(1);
      expect(shares("draining").filter(Boolean)).toEqual([]);
    }),
    { seed: 1 },
  );
});

test("a new revision wins only once it has both a worker and a writer, and then keeps winning", () => {
  const winner = (serving, ...members) => winningRevision("c", { revisions: ["old", "new"], serving }, members);
  const old = [member("reconciler", "old"), member("writer", "old")];
  expect(winner("old", ...old, member("reconciler", "new"))).toBe("old");
  expect(winner("old", ...old, member("writer", "new"))).toBe("old");
  expect(winner("old", ...old, member("reconciler", "new"), member("writer", "new"))).toBe("new");
  expect(winner("new", ...old, member("reconciler", "new"))).toBe("new");
  expect(winner("new", ...old)).toBe("old");
});
