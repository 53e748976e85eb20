// The public interface of kube-reckon/testing. Everything named here is kept working in every later release.
export type { ControllerTest, TestOptions } from "./controller-test.js";
export { startTestStack, type TestStack } from "../tooling/stack/test-stack.js";
export type { TestObject } from "../cluster/memory/object-store.js";
export type { TestEvent, TestRun, TestWrite, Triggered } from "./records.js";
export { testController } from "./test-controller.js";
export { convert } from "./versions.js";
