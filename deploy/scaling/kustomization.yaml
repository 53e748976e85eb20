# The base, with reconcilers that scale on queue depth. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - autoscaler.yaml
patches:
  # Otherwise each apply would reset what the autoscaler chose.
  - target: { kind: Deployment, name: reckon-reconciler }
    patch: |
      - op: remove
        path: /spec/replicas
