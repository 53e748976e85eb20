// The public interface of kube-reckon. Everything named here is kept working in every later release.
export { mergeCondition, type Condition, type StoredCondition } from "./conditions.js";
export type {
  ClusterContext,
  Context,
  FleetCluster,
  ListQuery,
  Log,
  Reader,
  Recorded,
  SettledWrite,
} from "./context.js";
export { controlFunction, controlLoop, type ControlFunction, type ControlLoop } from "./control-loop.js";
export { defineController, type Controller, type Gone } from "./controller.js";
export { durationSetting } from "./duration-setting.js";
export { formatDuration, parseDuration, type Duration } from "./duration.js";
export { ConflictError, KubeApiError, RetryError, TerminalError } from "./errors.js";
export type { HandlerContext, TriggerContext } from "./input.js";
export { defineKind, ofKind, type Kind, type ObjectOf } from "./kind.js";
export { kinds } from "./kinds.js";
export { jsonEqual, mergePatchBetween } from "./merge-patch.js";
export { moduleSetting } from "./module-setting.js";
export { controllerOf, microTimestamp, timestamp, type Draft, type KubeObject, type ObjectKey } from "./object.js";
export { requeueAfter, type Outcome } from "./outcome.js";
export {
  allOf,
  annotationsChanged,
  anyOf,
  generationChanged,
  labelsChanged,
  type Predicate,
  type WatchEvent,
} from "./predicate.js";
export { compareQuantities, parseQuantity, quantitiesEqual, type Quantity } from "./quantity.js";
export { schemas } from "./schemas.js";
export { matchesLabels, type LabelSelector } from "./selector.js";
export type { SetupContext } from "./setup.js";
export { defineWebhook, refuse, type AdmissionContext, type Webhook } from "./webhook.js";
