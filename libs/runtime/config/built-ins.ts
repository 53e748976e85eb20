/** The built-ins. Each is the default export of `<name>/index.js`; the files in that folder make its revision. */
export const BUILT_INS: readonly string[] = [
  "machine-validity",
  "node-critical-components",
  "node-resources",
  "registry-deployment",
  "shoot-schedule",
];
