import js from "@eslint/js";
import tseslint from "typescript-eslint";

const natsOnlyInBus = { regex: "^nats($|/)", message: "Only libs/bus imports nats." };
const clientOnlyInKube = {
  regex: "^@kubernetes/client-node",
  allowTypeImports: true,
  message: "Only libs/kube loads the Kubernetes client.",
};
const noEntryPoints = { regex: "/(services|cli)/", message: "A library imports no service and no command." };
const noIo = {
  regex: "^node:(fs|net|https?|child_process)|/(bus|kube|stack|service|config)/",
  message: "This library is pure: it does no I/O.",
};
const services = ["watcher", "reconciler", "writer", "webhook", "console", "dry-run"];

const forbid = (files, ...patterns) => ({
  files,
  rules: { "@typescript-eslint/no-restricted-imports": ["error", { patterns }] },
});

export default tseslint.config(
  { ignores: ["dist", ".cache"] },
  js.configs.recommended,
  tseslint.configs.recommended,
  { rules: { "no-undef": "off", "@typescript-eslint/no-unused-vars": ["error", { ignoreRestSiblings: true }] } },
  {
    files: ["{libs,services,cli,tour,chaos,bench}/**/*.ts"],
    ignores: ["{libs,cli,tour}/**/assets/**"],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/no-floating-promises": "error",
      "@typescript-eslint/no-misused-promises": "error",
      "@typescript-eslint/switch-exhaustiveness-check": ["error", { considerDefaultExhaustiveForUnions: true }],
    },
  },
  forbid(["cli/**"], natsOnlyInBus, clientOnlyInKube),
  forbid(["libs/**"], natsOnlyInBus, clientOnlyInKube, noEntryPoints),
  forbid(["libs/bus/**"], clientOnlyInKube, noEntryPoints),
  forbid(["libs/kube/**"], natsOnlyInBus, noEntryPoints),
  forbid(["libs/{engine,protocol}/**"], natsOnlyInBus, clientOnlyInKube, noEntryPoints, noIo),
  forbid(["libs/sdk/**"], natsOnlyInBus, clientOnlyInKube, noIo, {
    regex: "^\\.\\./",
    message: "The SDK depends on no other part of the project.",
  }),
  forbid(["libs/controllers/**"], natsOnlyInBus, clientOnlyInKube, {
    regex: "^\\.\\./\\.\\./(?!sdk/index\\.js$)",
    message: "A built-in uses the public SDK alone.",
  }),
  ...services.map((name) =>
    forbid(
      [`services/${name}/**`],
      natsOnlyInBus,
      clientOnlyInKube,
      { regex: `^\\.\\./(${services.join("|")})/|/cli/`, message: "Services meet only on the bus." },
      ...(["reconciler", "console", "dry-run"].includes(name)
        ? [{ regex: "/libs/kube/", message: "This service has no access to a cluster." }]
        : []),
    ),
  ),
);
