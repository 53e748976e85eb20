name: "PROJECT-NAME"
webhooks:
  # So that a webhook that is down cannot block its own repair.
  systemNamespaces: skip
deploy:
  # The one that a private GKE cluster reaches. On EKS Fargate, where it is taken, use 9443.
  webhookPort: 10250
controllers:
  - use: ./src/controller.ts
