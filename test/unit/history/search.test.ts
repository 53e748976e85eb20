import { expect, test } from "vitest";
import { planController } from "../../../libs/core/controller/plan.js";
import { findObject, isCalled } from "../../../libs/inspect/history/object-name.js";
import { defineController, defineKind } from "../../../libs/sdk/index.js";
import { ObjectIndex } from "../../../services/console/object-index.js";
import { plantedHistory } from "../../support/planted-history.js";

async function planted(options?) {
  const log = plantedHistory();
  for (const name of ["deploy/web", "deploy/db", "cm/web", "site/web", "secret/web"]) log.change(name, {});
  const history = await log.open(options);
  const index = new ObjectIndex(history.log);
  await index.refresh();
  const search = (text) => index.search({ text, limit: 10 });
  return { history, search, names: (text) => search(text).rows.map(({ object }) => `${object.kind}/${object.name}`) };
}

test("the search and the commands take every name that kubectl does", async () => {
  const { history, names } = await planted();
  const types = {
    Deployment: ["deploy", "deployment.apps", "Deployment.apps", "deploy.apps", "deployments.v1.apps", "deploy.app"],
    ConfigMap: ["cm", "configmaps", "configmaps.v1."],
    Website: ["site", "websites.example.com", "website.example"],
  };
  for (const [kind, all] of Object.entries(types)) {
    for (const type of all) {
      for (const text of [`${type}/web`, `${type}/we`, `${type} web -n shop`, `${type}/web --namespace=shop`])
        expect(names(text), text).toEqual([`${kind}/web`]);
      expect(await findObject(history, { object: `${type}/web` })).toMatchObject({ kind });
    }
  }
  expect([names("deploy.batch/web"), names("deploy/web -n other"), names("shop/db")]).toEqual([
    [],
    [],
    ["Deployment/db"],
  ]);
});

test("a source has its kind's short names, and keeps its ID", () => {
  const [plain, short] = [{}, { shortNames: ["db"] }].map((more) => {
    const kind = defineKind({
      apiVersion: "a.io/v1",
      kind: "Database",
      plural: "databases",
      namespaced: true,
      ...more,
    });
    return planController(defineController({ name: "c", for: kind, reconcile() {} })).primary.source;
  });
  expect([isCalled(plain, "db"), isCalled(short, "db.a.io"), short.id]).toEqual([false, true, plain.id]);
});

test("without the key, the search of a file says what it leaves out", async () => {
  const { search } = await planted({ key: false });
  expect(search("secret")).toMatchObject({ total: 0, leftOut: [{ why: "encrypted" }] });
  expect((await planted()).search("secret")).toMatchObject({ total: 1, leftOut: [] });
});
