import fc from "fast-check";
import { expect, test } from "vitest";
import { assign, shareOf } from "../../services/reconciler/partitions/assignment.js";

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
        members
          .filter((one) => one.state === state)
          .map(({ id }) => shareOf(id, "c", { winner: "r", share: 32 }, members));
      expect(shares("active").reduce((sum, share) => sum + share)).toBe(32);
      expect(Math.max(...shares("active")) - Math.min(...shares("active"))).toBeLessThanOrEqual(1);
      expect(shares("draining").filter(Boolean)).toEqual([]);
    }),
    { seed: 1 },
  );
});

test("a new revision wins only once it has both a worker and a writer, and then keeps winning", () => {
  const winner = (serving, ...members) => assign("c", { revisions: ["old", "new"], serving }, members).winner;
  const old = [member("reconciler", "old"), member("writer", "old")];
  expect(winner("old", ...old, member("reconciler", "new"))).toBe("old");
  expect(winner("old", ...old, member("writer", "new"))).toBe("old");
  expect(winner("old", ...old, member("reconciler", "new"), member("writer", "new"))).toBe("new");
  expect(winner("new", ...old, member("reconciler", "new"))).toBe("new");
  expect(winner("new", ...old)).toBe("old");
});

test("a gradual revision has only its rollout's share, unless no old worker is left that would keep the rest", () => {
  const worker = (revision, more = {}) =>
    member("reconciler", revision, { protocol: 2, controllers: { c: { revision, gradual: true } }, ...more });
  const shares = (rollout, ...workers) => {
    const members = [...workers, member("writer", "old", { protocol: 2 }), member("writer", "new")];
    const assignment = assign("c", { revisions: ["old", "new"], serving: "old", rollout }, members);
    return workers.map(({ id }) => shareOf(id, "c", assignment, members));
  };
  const rollout = { revision: "new", share: 4 };
  expect(shares(undefined, worker("old"), worker("new"))).toEqual([32, 0]);
  expect(shares(rollout, worker("old"), worker("new"))).toEqual([28, 4]);
  expect(shares(rollout, worker("old", { state: "draining" }), worker("new"))).toEqual([0, 32]);
  expect(shares(rollout, worker("old", { protocol: undefined }), worker("new"))).toEqual([0, 32]);
  expect(shares(undefined, worker("old"), member("reconciler", "new", { protocol: 2 }))).toEqual([0, 32]);
});
