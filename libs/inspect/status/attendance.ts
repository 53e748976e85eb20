// A timer says when a key is due. Whether anyone will run it, or already does, is in the leases and the checkpoints.
import { partitionOf } from "../../protocol/key.js";
import { checkpointSchema, type Checkpoint } from "../../protocol/state.js";
import { subjects } from "../../protocol/subjects.js";
import type { History } from "../history/history.js";
import { isAttended, type ControllerStatus } from "./controllers.js";
import type { KeyList, KeyStatus } from "./timer-index.js";

type Activities = ReadonlyMap<string, KeyStatus["activity"]>;

const activitiesIn = (checkpoint: Checkpoint | undefined): Activities =>
  new Map(checkpoint?.unfinished.map(({ key, running }) => [key, running ? "running" : "queued"]));

/** Marks the keys that no worker has, and the due ones that a worker has taken up. */
export async function withAttendance(
  history: History,
  list: KeyList,
  controllers: readonly ControllerStatus[],
  nowMs: number,
): Promise<KeyList> {
  const checkpoints = new Map<string, Promise<Activities>>();
  const activitiesAt = (subject: string): Promise<Activities> => {
    const found =
      checkpoints.get(subject) ??
      history.one("state", subject, checkpointSchema).then((one) => activitiesIn(one?.value));
    checkpoints.set(subject, found);
    return found;
  };
  const mark = async (status: KeyStatus): Promise<KeyStatus> => {
    const controller = controllers.find(({ name }) => name === status.controller);
    const partition = partitionOf(status.key);
    if (!controller || !isAttended(controller, partition))
      return { ...status, unattended: true, retired: controller?.retired };
    if ((status.dueAtMs ?? Infinity) > nowMs) return status;
    return {
      ...status,
      activity: (await activitiesAt(subjects.checkpoint(controller.name, partition))).get(status.key),
    };
  };
  return { ...list, keys: await Promise.all(list.keys.map(mark)) };
}
