import { FORMAT } from "../../libs/protocol/format.js";

/** Messages that no service can read. */
export const GARBAGE = [
  "\u0000\u0001 not JSON",
  "null",
  `{"v":${FORMAT}}`,
  `{"v":${FORMAT + 1},"from":"a later release"}`,
  "RK\u0001\u0001x",
];
