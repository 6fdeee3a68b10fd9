# Server mode. docs/deployment.md has the first steps: a password, then an API key, then `up`.

x-volvane: &volvane
  build:
    context: .
    args:
      EXTRAS: ${EXTRAS:-}
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [default, storage]
  volumes:
    - /tmp # on disk, because tables and restores pass through it
    - kernels:/cache
    - ${PRICES:-prices}:/prices:ro
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy
  environment:
    VOLVANE_DATABASE_URL: postgresql://volvane@postgres/volvane
    VOLVANE_BROKER_URL: redis://redis
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?Choose a password for the database}
    VOLVANE_PRICE_FOLDER: ${PRICES:+/prices}
    # The rest come from the shell or from .env, if they are set there.
    VOLVANE_SLOTS:
    VOLVANE_THREADS:
    VOLVANE_SHARD_SECONDS:
    VOLVANE_CASH_TICKER:
    VOLVANE_LEASE_SECONDS:
    VOLVANE_MAX_CRASHES:
    VOLVANE_SCHEDULED_AT_ONCE:
    VOLVANE_RETENTION_DAYS:
    VOLVANE_LOG_FORMAT:
    VOLVANE_CORS_ORIGINS:
    VOLVANE_WEBHOOK_URL:
    VOLVANE_WEBHOOK_SECRET:
    VOLVANE_YAHOO_ENABLED:
    VOLVANE_TIINGO_TOKEN:
    VOLVANE_TIINGO_URL:
    VOLVANE_FOLDER_SETTLE_SECONDS:
    VOLVANE_PROVIDER_TIMEOUT_SECONDS:
    VOLVANE_PROVIDER_RETRY_SECONDS:
    VOLVANE_MAX_BODY_BYTES:
    VOLVANE_MAX_UNPACKED_BYTES:
    VOLVANE_MAX_JSON_DEPTH:
    VOLVANE_MAX_ROWS:
    VOLVANE_MAX_JOB_CPU_SECONDS:
    VOLVANE_MAX_OUTPUT_BYTES:
    VOLVANE_MAX_RUN_SECONDS:
    VOLVANE_MAX_SEND_SECONDS:
    VOLVANE_MAX_QUEUED_JOBS:
    VOLVANE_MAX_REQUESTS_A_MINUTE:

services:
  api:
    <<: *volvane
    command: api --host 0.0.0.0 --port 8000
    ports:
      - 127.0.0.1:${PORT:-8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      start_period: 1m

  worker:
    <<: *volvane
    command: worker
    deploy:
      replicas: ${WORKERS:-1}
    healthcheck:
      test: [CMD, volvane, health, worker]
      start_period: 5m # the first start compiles the kernels

  scheduler:
    <<: *volvane
    command: scheduler
    healthcheck:
      test: [CMD, volvane, health, scheduler]
      start_period: 1m

  migrate:
    <<: *volvane
    command: migrate
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:18
    restart: unless-stopped
    networks: [storage]
    # Postgres 17 kept its files at the root of the volume. 18 must not start empty beside them.
    command:
      - sh
      - -c
      - |
        if [ -e /var/lib/postgresql/PG_VERSION ]; then
          echo "The volume has Postgres 17's data. See Upgrading Postgres in docs/deployment.md." >&2
          exit 1
        fi
        exec docker-entrypoint.sh postgres
    environment:
      POSTGRES_USER: volvane
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql
    healthcheck: &postgres-healthcheck
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, volvane]
      interval: 2s
      retries: 30

  # Starts only when it is named, to back up a volume from Postgres 17.
  postgres-17:
    image: postgres:17
    profiles: [upgrade]
    networks:
      storage:
        aliases: [postgres]
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck: *postgres-healthcheck

  redis:
    image: redis:8
    restart: unless-stopped
    networks: [storage]
    command: [redis-server, --save, ""] # it holds only job ids, which the scheduler can send again
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

networks:
  storage:
    internal: true

volumes:
  database:
  kernels:
  prices: # stays empty. It stands in for PRICES when that is not set
