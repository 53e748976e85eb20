# A whole local stack: `docker compose up`, then `export KUBECONFIG=$PWD/deploy/compose/kubeconfig`.
# See docs/compose.md.
name: reckon

x-values:
  - &config /app/deploy/project/reckon.yaml
  - &project project:/app/deploy/project:ro
  # `z` lets a container use a folder of the host under SELinux.
  - &host ./deploy/compose:/run/host:z
  # It must have no space: podman 4 splits a health check's arguments there.
  - &is-ready "fetch(process.argv[1]).then(({ok})=>process.exit(ok?0:1))"
  - &health { interval: 5s, timeout: 5s, retries: 6, start_period: 60s }
  - &done { condition: service_completed_successfully }
  - &copied { condition: service_completed_successfully, restart: true }
  - &healthy { condition: service_healthy }

# Each service builds the same cached image under its own name, since builds that share a name race.
x-image: &image
  build:
    context: .
    args:
      BASE_IMAGE: ${RECKON_BASE_IMAGE:-docker.io/library/node:24.11.0-bookworm-slim}

x-setup: &setup
  <<: *image
  entrypoint: [node, /app/dist/libs/tooling/compose/setup.js]

x-service: &service
  <<: *image
  init: true
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: &bus
    NATS_URL: nats://nats:4222
    RECKON_KEY_FILE: /run/shared/key
  volumes: [*project, "shared:/run/shared:ro"]
  depends_on: { nats: *healthy, secrets: *done, project: *copied }

x-with-cluster: &with-cluster
  <<: *service
  environment:
    <<: *bus
    KUBECONFIG: /run/access/kubeconfig
  volumes: [*project, "shared:/run/shared:ro", "access:/run/access:ro"]
  depends_on: { nats: *healthy, secrets: *done, project: *copied, crds: *done }

services:
  # The services' user may be unable to read the project's folder, so they run from a copy.
  project:
    <<: *setup
    user: "0:0"
    command: [project, --from=/run/source, --to=/run/project]
    volumes: ["${RECKON_PROJECT:-./deploy/built-ins}:/run/source:ro,z", "project:/run/project"]

  secrets:
    <<: *setup
    # Root can write to new volumes, and can hand a file to the host's user.
    user: "0:0"
    command: [secrets, --shared=/run/shared, --host=/run/host]
    volumes: ["shared:/run/shared", *host]

  certificates:
    <<: *setup
    user: "0:0"
    command:
      - certificates
      - --pki=/run/pki
      - --access=/run/access
      - --host=/run/host
      - --server=https://kube-apiserver:6443
      - --host-server=https://127.0.0.1:${RECKON_KUBE_PORT:-6443}
    volumes: ["pki:/run/pki", "access:/run/access", *host]

  etcd:
    image: registry.k8s.io/etcd:3.6.4-0
    restart: unless-stopped
    entrypoint: [etcd]
    command:
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --listen-peer-urls=http://127.0.0.1:2380
      - --log-level=warn
    volumes: ["etcd:/var/lib/etcd"]
    healthcheck:
      <<: *health
      test: [CMD, etcdctl, --endpoints=http://127.0.0.1:2379, endpoint, health]

  # Its image has no program that could be a health check, so `crds` waits for /readyz, and the others wait for `crds`.
  kube-apiserver:
    image: registry.k8s.io/kube-apiserver:v1.34.1
    restart: unless-stopped
    entrypoint: [kube-apiserver]
    command:
      - --etcd-servers=http://etcd:2379
      - --bind-address=0.0.0.0
      - --secure-port=6443
      - --advertise-address=127.0.0.1
      - --endpoint-reconciler-type=none
      - --tls-cert-file=/run/pki/server.crt
      - --tls-private-key-file=/run/pki/server.key
      - --token-auth-file=/run/pki/tokens.csv
      - --service-account-key-file=/run/pki/accounts.key
      - --service-account-signing-key-file=/run/pki/accounts.key
      - --service-account-issuer=https://kubernetes.default.svc
      - --service-cluster-ip-range=10.96.0.0/12
      - --authorization-mode=RBAC
      # It would refuse every Pod, since no controller manager makes the default accounts.
      - --disable-admission-plugins=ServiceAccount
    ports: ["127.0.0.1:${RECKON_KUBE_PORT:-6443}:6443"]
    volumes: ["pki:/run/pki:ro"]
    depends_on: { certificates: *done, etcd: *healthy }

  crds:
    <<: *setup
    command: [crds, --pki=/run/pki, --server=https://kube-apiserver:6443, --config, *config]
    volumes: [*project, "pki:/run/pki:ro"]
    depends_on: { kube-apiserver: { condition: service_started }, project: *copied }

  nats:
    image: docker.io/library/nats:2.15.1-alpine
    restart: unless-stopped
    entrypoint: [nats-server]
    command: [--config=/etc/nats/nats.conf, --store_dir=/data, --addr=0.0.0.0, --port=4222, --http_port=8222]
    ports: ["127.0.0.1:${RECKON_NATS_PORT:-4222}:4222"]
    volumes: ["nats:/data", "./deploy/compose/nats.conf:/etc/nats/nats.conf:ro,z"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  watcher:
    <<: *with-cluster
    command: [watcher, --config, *config, --host, 0.0.0.0, --port, "8081"]
    healthcheck:
      <<: *health
      test: [CMD, node, -e, *is-ready, "http://127.0.0.1:8081/readyz"]

  reconciler:
    <<: *service
    command: [reconciler, --config, *config, --host, 0.0.0.0, --port, "8082"]
    deploy: { replicas: 2 }
    healthcheck:
      <<: *health
      test: [CMD, node, -e, *is-ready, "http://127.0.0.1:8082/readyz"]

  writer:
    <<: *with-cluster
    command: [writer, --config, *config, --host, 0.0.0.0, --port, "8083"]
    healthcheck:
      <<: *health
      test: [CMD, node, -e, *is-ready, "http://127.0.0.1:8083/readyz"]

  webhook:
    <<: *with-cluster
    command:
      [webhook, --config, *config, --host, 0.0.0.0, --port, "8084", --tls-port, "9443", --url, "https://webhook:9443"]
    depends_on: { secrets: *done, project: *copied, crds: *done }
    healthcheck:
      <<: *health
      test: [CMD, node, -e, *is-ready, "http://127.0.0.1:8084/readyz"]

  console:
    <<: *service
    entrypoint: [sh, -c, 'RECKON_CONSOLE_TOKEN="$$(cat /run/shared/console-token)" exec reckon "$$@"', sh]
    command: [console, --config, *config, --host, 0.0.0.0, --port, "8085"]
    ports: ["127.0.0.1:${RECKON_CONSOLE_PORT:-8085}:8085"]
    healthcheck:
      <<: *health
      test: [CMD, node, -e, *is-ready, "http://127.0.0.1:8085/readyz"]

volumes:
  nats:
  etcd:
  project: # the copy of RECKON_PROJECT
  pki: # the API server's keys
  access: # the kubeconfig, which the reconciler and the console do not get
  shared: # the key for Secrets on the bus, and the console's token
