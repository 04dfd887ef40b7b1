# Skerry on one machine, reachable on loopback only. docs/deploy.md is the manual.
#   docker compose up --build --wait
#   docker compose exec agent-gateway skerry bootstrap token
name: skerry

x-confined: &confined
  user: "10001:10001"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: ["/tmp:size=64m"]
  logging: &logging
    driver: local # Unlike the default, it rotates.

x-skerry: &skerry
  <<: *confined
  image: ${IMAGE:-skerry:0.1.0}
  pull_policy: never # `keys` builds it.

x-environment: &environment
  SKERRY_LISTEN: 0.0.0.0:7430
  SKERRY_TELEMETRY_LISTEN: 0.0.0.0:7431
  SKERRY_DATABASE_URL: postgresql://skerry@/skerry?host=/run/postgresql
  SKERRY_SERVICE_TOKEN_FILE: /etc/skerry/keys/service-token
  SKERRY_ENCRYPTION_KEY_FILE: /etc/skerry/keys/encryption-key
  SKERRY_MTLS_DIR: /etc/skerry/keys/mtls
  SKERRY_CONFIG: /etc/skerry/config/config.yml
  SKERRY_RUN_DIR: /var/lib/skerry/run
  SKERRY_FLEETS_ADDRESS: fleets:7430
  SKERRY_OFFERS_ADDRESS: offers:7430
  SKERRY_METERING_ADDRESS: metering:7430
  SKERRY_GATEWAY_ADDRESS: agent-gateway:7430
  # With no value, these are passed on only if they are set.
  SKERRY_LOG_LEVEL:
  SKERRY_TOKEN_RATE_LIMIT:
  OTEL_EXPORTER_OTLP_ENDPOINT:

x-mounts:
  - &keys keys:/etc/skerry/keys:ro
  - &config ./config:/etc/skerry/config:ro
  - &database postgres-socket:/run/postgresql
  - &scratch /var/lib/skerry # A volume of its own for each replica.

x-needs: &needs
  keys: {condition: service_completed_successfully}
  postgres: {condition: service_healthy}

x-service: &service
  <<: *skerry
  restart: unless-stopped
  stop_grace_period: 30s
  environment: *environment
  volumes: [*keys, *config, *database, *scratch]
  depends_on: *needs
  healthcheck:
    test: [CMD, curl, --fail, --silent, --show-error, --noproxy, "*", "http://127.0.0.1:7431/readyz"]
    interval: 5s
    timeout: 5s
    start_period: 10m # Migrations run first.

x-cloud-credentials: &cloud-credentials
  - {path: cloud.env, required: false}

services:
  # Makes the keys that are missing, and never replaces one.
  keys:
    <<: *skerry
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [bootstrap, keys, /etc/skerry/keys]
    network_mode: none
    volumes: ["keys:/etc/skerry/keys"]

  # PostgreSQL and Redis have no network, and so no password: only those given a socket get in.
  postgres:
    image: postgres:17
    restart: unless-stopped
    network_mode: none
    environment: {POSTGRES_USER: skerry, POSTGRES_HOST_AUTH_METHOD: trust}
    command: [postgres, -c, max_connections=200]
    shm_size: 256m
    stop_grace_period: 1m
    volumes: ["postgres:/var/lib/postgresql/data", "postgres-socket:/var/run/postgresql"]
    logging: *logging
    healthcheck:
      # By TCP, since the server that sets a new database up answers on the socket too.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, skerry]
      interval: 5s
      start_period: 5m

  redis:
    image: valkey/valkey:9.1
    restart: unless-stopped
    network_mode: none
    command: >-
      valkey-server --port 0 --unixsocket /data/redis.sock --unixsocketperm 666
      --save "" --maxmemory 96mb --maxmemory-policy volatile-ttl
    volumes: ["redis-socket:/data"]
    logging: *logging
    healthcheck:
      test: [CMD, valkey-cli, -s, /data/redis.sock, ping]
      interval: 5s

  runs:
    <<: *service
    command: [serve, runs]
    environment:
      <<: *environment
      SKERRY_SERVICES_URL: ${SERVICES_URL:-http://127.0.0.1:${SERVICES_PORT:-7421}}

  fleets:
    <<: *service
    command: [serve, fleets]
    env_file: *cloud-credentials

  offers:
    <<: *service
    command: [serve, offers]
    env_file: *cloud-credentials
    environment:
      <<: *environment
      SKERRY_REDIS_URL: unix:///run/redis/redis.sock
    volumes: [*keys, *config, *database, *scratch, "redis-socket:/run/redis"]
    depends_on:
      <<: *needs
      redis: {condition: service_healthy}

  metering:
    <<: *service
    command: [serve, metering]
    environment:
      <<: *environment
      SKERRY_JOB_METRICS_LISTEN: 0.0.0.0:7432

  agent-gateway:
    <<: *service
    command: [serve, agent-gateway]
    environment:
      <<: *environment
      SKERRY_SSH_LISTEN: 0.0.0.0:7422
      SKERRY_SSH_ADDRESS: 127.0.0.1:${SSH_PORT:-7422}
    volumes: [*keys, *config, *database, "gateway:/var/lib/skerry"]
    ports: ["127.0.0.1:${SSH_PORT:-7422}:7422"]

  # Envoy faces the outside, so it gets a copy of the certificates and none of the other keys.
  envoy-config:
    <<: *skerry
    entrypoint: [sh, -ec]
    command: ['cp -RT /etc/skerry/keys/mtls "$$SKERRY_MTLS_DIR"; skerry serve envoy --write-config']
    network_mode: none
    environment:
      SKERRY_RUN_DIR: /var/lib/skerry/run
      SKERRY_API_LISTEN: 0.0.0.0:7420
      SKERRY_SERVICES_LISTEN: 0.0.0.0:7421
      SKERRY_ALLOW_PLAINTEXT: "1" # The ports are published on loopback. compose.tls.yml adds TLS.
      SKERRY_MTLS_DIR: /var/lib/skerry/mtls
      SKERRY_RUNS_ADDRESS: runs:7430
      SKERRY_FLEETS_ADDRESS: fleets:7430
      SKERRY_OFFERS_ADDRESS: offers:7430
      SKERRY_METERING_ADDRESS: metering:7430
      SKERRY_GATEWAY_ADDRESS: agent-gateway:7430
      SKERRY_JOB_METRICS_ADDRESS: metering:7432
    volumes: [*keys, "gateway:/var/lib/skerry"]
    depends_on:
      keys: {condition: service_completed_successfully}

  envoy:
    <<: *confined
    image: envoyproxy/envoy:v1.40.2
    restart: unless-stopped
    entrypoint: [envoy]
    command: --config-path envoy.json --disable-hot-restart --concurrency 1 --log-level warn
    working_dir: /var/lib/skerry/run
    volumes:
      # Else Docker gives the new volume to root, who owns this image's working directory.
      - {type: volume, source: gateway, target: /var/lib/skerry, volume: {nocopy: true}}
    ports: ["127.0.0.1:${API_PORT:-7420}:7420", "127.0.0.1:${SERVICES_PORT:-7421}:7421"]
    depends_on:
      envoy-config: {condition: service_completed_successfully, restart: true}
      # So that Envoy stops first. The gateway is healthy only once Envoy has its routes.
      agent-gateway: {condition: service_started}
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/7420"] # The image has no HTTP client.
      interval: 5s

volumes:
  postgres: # Back this up, with `keys`.
  keys:
  gateway:
  postgres-socket:
  redis-socket:
