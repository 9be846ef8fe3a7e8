# An edge, nginx, two replicas on Redis, and a simulator of each kind:
#
#     docker compose -f deploy/compose.yaml up --build
#
# The edge is then at http://127.0.0.1:8787, the pool without it at http://127.0.0.1:8080,
# and the operator page at http://127.0.0.1:9464. Claude is under /claude/, and OpenAI under /openai/.
# The secret and the token below are public. This file is for trying things out.
name: throughline

x-image: &image
  build: { context: .., dockerfile: deploy/Dockerfile }

x-gateway: &gateway
  <<: *image
  healthcheck:
    test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:8787/readyz"]
    interval: 2s
  stop_grace_period: 30s
  restart: unless-stopped

x-replica: &replica
  <<: *gateway
  environment:
    UPSTREAM_URL: http://simulator:8788
    THROUGHLINE_UPSTREAM_CLAUDE_URL: http://claude:8788
    THROUGHLINE_UPSTREAM_CLAUDE_KIND: anthropic
    THROUGHLINE_UPSTREAM_OPENAI_URL: http://openai:8788
    THROUGHLINE_UPSTREAM_OPENAI_KIND: openai
    REDIS_URL: redis://redis:6379
    THROUGHLINE_SECRET: only-for-trying-things-out-on-one-machine
    ADMIN_HOST: 0.0.0.0
    ADMIN_PORT: "9464"
    ADMIN_TOKEN: only-for-trying-things-out
  depends_on:
    redis: { condition: service_healthy }
    simulator: { condition: service_started }

services:
  simulator:
    <<: *image
    command: [simulate, --host, 0.0.0.0, --tool-ms, "3000"]

  claude:
    <<: *image
    command: [simulate, --kind, anthropic, --host, 0.0.0.0, --port, "8788"]

  openai:
    <<: *image
    command: [simulate, --kind, openai, --host, 0.0.0.0, --port, "8788"]

  redis:
    image: redis:8-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s

  replica-a:
    <<: *replica
    ports: ["127.0.0.1:9464:9464"]

  replica-b:
    <<: *replica
    ports: ["127.0.0.1:9465:9464"]

  nginx:
    image: nginx:stable-alpine
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      replica-a: { condition: service_healthy }
      replica-b: { condition: service_healthy }

  edge:
    <<: *gateway
    environment:
      UPSTREAM_KIND: throughline
      UPSTREAM_URL: http://nginx:8080
    ports: ["127.0.0.1:8787:8787"]
    depends_on: [nginx]
