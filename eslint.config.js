import js from "@eslint/js";
import tseslint from "typescript-eslint";

/** Imports point down this list. Folders on one line do not import each other. */
const LAYERS = [
  ["cli", "services"],
  ["tooling"],
  ["inspect"],
  ["testing", "controllers"],
  ["runtime"],
  ["bus", "cluster"],
  ["platform"],
  ["core"],
  ["protocol"],
  ["sdk"],
];
const SERVICES = ["watcher", "reconciler", "writer", "webhook", "console", "dry-run"];

const folders = (names) => `^(\\.\\./)+(libs/|services/)?(${names.join("|")})/`;
const noTests = { regex: folders(["test", "bench", "tour"]), message: "The product imports no test and no tool." };
const natsOnlyInBus = { regex: "^nats($|/)", message: "Only libs/bus imports nats." };
const clientOnlyInCluster = {
  regex: "^@kubernetes/client-node",
  allowTypeImports: true,
  message: "Only libs/cluster loads the Kubernetes client.",
};
const noIo = { regex: "^node:(fs|net|https?|child_process|timers)", message: "This library is pure: it does no I/O." };

const FROM_PLATFORM = "Take time and chance from the platform, or as an argument.";
const fromPlatform = (name) => ({ name, message: FROM_PLATFORM });

const forbid = (files, ...patterns) => ({
  files,
  rules: { "@typescript-eslint/no-restricted-imports": ["error", { patterns: [noTests, ...patterns] }] },
});

function layerRules(name, ...more) {
  const level = LAYERS.findIndex((layer) => layer.includes(name));
  const above = LAYERS.slice(0, level + 1)
    .flat()
    .filter((other) => other !== name);
  return [
    { regex: folders(above), message: `libs/${name} imports only the layers below it. See docs/architecture.md.` },
    ...(name === "bus" ? [] : [natsOnlyInBus]),
    ...(name === "cluster" ? [] : [clientOnlyInCluster]),
    ...(["core", "protocol", "sdk"].includes(name) ? [noIo] : []),
    ...more,
  ];
}

export default tseslint.config(
  { ignores: ["dist", ".cache"] },
  js.configs.recommended,
  tseslint.configs.recommended,
  { rules: { "no-undef": "off", "@typescript-eslint/no-unused-vars": ["error", { ignoreRestSiblings: true }] } },
  {
    files: ["{libs,services,cli,tour,bench}/**/*.ts", "test/{chaos,simulation}/**/*.ts"],
    ignores: ["{libs,cli,tour}/**/assets/**", "**/*.test.ts"],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/no-floating-promises": "error",
      "@typescript-eslint/no-misused-promises": "error",
      "@typescript-eslint/switch-exhaustiveness-check": ["error", { considerDefaultExhaustiveForUnions: true }],
    },
  },
  {
    // What the simulator runs. One use of the real clock or of real chance there would make its runs unrepeatable.
    files: [
      "services/{watcher,reconciler,writer}/**",
      "libs/{core,protocol,bus}/**",
      "libs/{runtime/membership,cluster/memory}/**",
    ],
    ignores: ["libs/bus/nats.ts"],
    rules: {
      "no-restricted-globals": [
        "error",
        ...["setTimeout", "setInterval", "setImmediate", "performance"].map(fromPlatform),
      ],
      "no-restricted-syntax": [
        "error",
        ...[
          "MemberExpression[object.name='Date'][property.name='now']",
          "NewExpression[callee.name='Date'][arguments.length=0]",
          "MemberExpression[object.name='Math'][property.name='random']",
          "ImportDeclaration[source.value=/^node:timers/]",
        ].map((selector) => ({ selector, message: FROM_PLATFORM })),
      ],
    },
  },
  forbid(["cli/**"], natsOnlyInBus, clientOnlyInCluster),
  ...LAYERS.slice(1)
    .flat()
    .map((name) => forbid([`libs/${name}/**`], ...layerRules(name))),
  forbid(
    ["libs/controllers/**"],
    ...layerRules("controllers", {
      regex: "^\\.\\./\\.\\./(?!sdk/index\\.js$)",
      message: "A built-in uses the public SDK alone.",
    }),
  ),
  // The package's entry point for tests also offers the real servers.
  forbid(["libs/testing/index.ts"]),
  ...SERVICES.map((name) =>
    forbid(
      [`services/${name}/**`],
      natsOnlyInBus,
      clientOnlyInCluster,
      {
        regex: folders(["cli", ...SERVICES.filter((other) => other !== name)]),
        message: "Services meet only on the bus.",
      },
      ...(["reconciler", "console", "dry-run"].includes(name)
        ? [{ regex: "/libs/cluster/", message: "This service has no access to a cluster." }]
        : []),
    ),
  ),
);
