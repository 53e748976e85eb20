// The public interface of kube-reckon/testing. Everything named here is kept working in every later release.
export type { ControllerTest, TestOptions } from "./controller-test.js";
export { startTestStack, type TestStack } from "./local-stack.js";
export type { TestObject } from "./memory-cluster.js";
export type { TestEvent, TestRun, TestWrite, Triggered } from "./records.js";
export { testController } from "./test-controller.js";
