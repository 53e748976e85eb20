name: "PROJECT-NAME"
controllers:
  - use: ./src/controller.ts
