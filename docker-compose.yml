# Put SYSID_API_KEYS and POSTGRES_PASSWORD in .env first: see docs/operations.md.
name: sysid

x-sysid: &sysid
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Any other SYSID_* setting in this file reaches both halves.
  env_file: [{path: .env, required: false}]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-stores: &stores
  SYSID_DATABASE_URL: postgresql://sysid@postgres/sysid
  SYSID_BROKER_URL: redis://redis:6379/0
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}

services:
  api:
    <<: *sysid
    command: [api, --host, 0.0.0.0]
    environment:
      <<: *stores
      SYSID_API_KEYS: ${SYSID_API_KEYS:?set SYSID_API_KEYS=owner:key in .env}
    # Keys travel in the clear until a proxy adds TLS, so other machines are opt-in.
    ports: ["${API_ADDRESS:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      timeout: 5s
      start_period: 30s

  worker:
    <<: *sysid
    command: [worker]
    environment:
      <<: *stores
      SYSID_API_KEYS: ""
    healthcheck:
      test: [CMD, python, -P, -m, worker.health]
      interval: 30s
      timeout: 15s
      start_period: 60s

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: sysid
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sysid]
      interval: 5s
      start_period: 30s

  # Redis holds only wake-ups, which are sent again if lost, so it stores nothing.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --appendonly, "no"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  database:
