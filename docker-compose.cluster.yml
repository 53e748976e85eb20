# Runs the services against an existing cluster. Needs Compose 2.24.4 or later. See docs/compose.md.
#
#   RECKON_KUBECONFIG=./cluster.yaml RECKON_PROJECT=../mine docker compose -f docker-compose.yml -f docker-compose.cluster.yml up

# Its own volumes, so that one log never mixes two clusters.
name: reckon-cluster

x-waits: &waits
  nats: { condition: service_healthy }
  secrets: { condition: service_completed_successfully }
  certificates: { condition: service_completed_successfully }
  project: { condition: service_completed_successfully, restart: true }

services:
  etcd: !reset null
  kube-apiserver: !reset null
  crds: !reset null

  project:
    volumes:
      # There is no default, so that the example settings never act on a real cluster by accident.
      - ${RECKON_PROJECT:?set it to the folder with your reckon.yaml}:/run/source:ro,z

  certificates:
    command: [import-kubeconfig, --from=/run/import/kubeconfig, --access=/run/access]
    volumes: !override
      - access:/run/access
      - type: bind
        source: ${RECKON_KUBECONFIG:?set it to a kubeconfig file with its credentials inside}
        target: /run/import/kubeconfig
        read_only: true
        bind: { create_host_path: false, selinux: z }

  watcher:
    depends_on: !override
      <<: *waits

  writer:
    depends_on: !override
      <<: *waits

  # Off unless asked for: a registration that the API server cannot reach would block its writes.
  webhook:
    profiles: [webhook]
    command:
      - webhook
      - --config=/app/deploy/project/reckon.yaml
      - --host=0.0.0.0
      - --port=8084
      - --tls-port=9443
      - --url=${RECKON_WEBHOOK_URL:-}
    ports: ["127.0.0.1:9443:9443"]
    depends_on: !override
      <<: *waits
