import { SERVER_PROGRAMS, findPrograms } from "../../libs/tooling/stack/index.js";

/** Installs missing servers once, outside every test's time limit. */
export default async function setup(): Promise<void> {
  await findPrograms([...SERVER_PROGRAMS, "kube-controller-manager"]);
}
