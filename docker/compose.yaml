# Temporal on PostgreSQL, its UI, the controller, the dashboard and the gateway. See docs/guide/deployment.md.
name: fleetwarden

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # which rotates

x-database-password: &database-password ${TEMPORAL_DB_PASSWORD:?choose a password of letters and digits}

x-temporal-tools: &temporal-tools
  <<: *service
  image: temporalio/admin-tools:1.31.0
  restart: "no"
  entrypoint: [/bin/sh]
  volumes: ["./temporal:/setup:ro"]

x-fleetwarden: &fleetwarden
  <<: *service
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  volumes:
    - type: bind
      source: ${FLEETWARDEN_CONFIG_DIR:-/etc/fleetwarden}
      target: /etc/fleetwarden
      read_only: true
      bind:
        create_host_path: false
    - home:/home/fleetwarden # where the controller and the gateway leave each other their files
  env_file: # for the variables that are not named below, such as those of workload.secret_env
    - path: .env
      required: false
  environment:
    TEMPORAL_ADDRESS: temporal:7233
    FLEETWARDEN_UI_URL: http://127.0.0.1:8233
    VAST_API_KEY: ${VAST_API_KEY:?create a key in the console of vast.ai}
    OPENAI_API_KEY:
    CURIO_DB_PASSWORD:
    FLEETWARDEN_ALERT_URLS:
    FLEETWARDEN_DASHBOARD_TOKEN:
    FLEETWARDEN_DASHBOARD_READ_ONLY:
    FLEETWARDEN_DEMAND_TOKEN:
    FLEETWARDEN_DEMAND_LOGIN:
    FLEETWARDEN_GATEWAY_KEY:
    FLEETWARDEN_REGISTRY_LOGIN:
    FLEETWARDEN_TUNNEL_KEY:
    OTEL_EXPORTER_OTLP_ENDPOINT:
    OTEL_EXPORTER_OTLP_PROTOCOL:
    OTEL_EXPORTER_OTLP_HEADERS:
  depends_on:
    namespace:
      condition: service_completed_successfully

services:
  postgres:
    <<: *service
    image: postgres:16
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: *database-password
    volumes: ["history:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that runs during the first set-up answers on its socket too.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=temporal]
      interval: 5s
      start_period: 2m

  schema:
    <<: *temporal-tools
    command: [/setup/schema.sh]
    environment:
      SQL_PASSWORD: *database-password
    depends_on:
      postgres:
        condition: service_healthy

  temporal:
    <<: *service
    image: temporalio/server:1.31.0
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *database-password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /setup/dynamic.yaml
      LOG_LEVEL: warn
    volumes: ["./temporal:/setup:ro"]
    ports: ["127.0.0.1:7233:7233"]
    depends_on:
      schema:
        condition: service_completed_successfully

  namespace:
    <<: *temporal-tools
    command: [/setup/namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    depends_on: [temporal]

  ui:
    <<: *service
    image: temporalio/ui:2.49.1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]
    depends_on: [temporal]

  # These two are `fleetwarden run` in parts. Docker would restart `run` as soon as `fleetwarden shutdown`
  # had ended it, and so begin the fleet again.
  worker:
    <<: *fleetwarden
    command: [fleetwarden, worker]
    stop_grace_period: 30s

  start:
    <<: *fleetwarden
    command: [fleetwarden, start]
    restart: "no"
    healthcheck:
      disable: true

  # Without FLEETWARDEN_DASHBOARD_TOKEN, `docker compose logs dashboard` has the address with a random one.
  dashboard:
    <<: *fleetwarden
    command: [fleetwarden, dashboard, --host, 0.0.0.0, --port, "8377"]
    ports: ["127.0.0.1:8377:8377"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8377/static/icon.svg')"]

  # Only for a fleet with [gateway]: put COMPOSE_PROFILES=gateway into .env.
  gateway:
    <<: *fleetwarden
    profiles: [gateway]
    command: [fleetwarden, gateway, --host, 0.0.0.0]
    ports: ["127.0.0.1:8400:8400"]
    depends_on: []
    stop_grace_period: 130s
    healthcheck:
      disable: true

volumes:
  history:
  home:
