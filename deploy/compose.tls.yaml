# Adds TLS to compose.yaml, and publishes NATS and Redis for dedicated nodes.
# docs/operations.md says where the certificates go.
#
#   docker compose -f deploy/compose.yaml -f deploy/compose.tls.yaml up --wait
services:
  nats:
    command: [--config, /etc/mayfly/nats.tls.conf, --store_dir, /data]
    volumes: ["./nats.tls.conf:/etc/mayfly/nats.tls.conf:ro"]
    ports: ["${MAYFLY_PUBLISH_NATS:-127.0.0.1:4222}:4222"]

  redis:
    command:
      [redis-server, /etc/mayfly/redis.conf, --port, "0", --tls-port, "6379", --tls-auth-clients, "no",
       --tls-cert-file, /etc/mayfly/secrets/cert.pem, --tls-key-file, /etc/mayfly/secrets/key.pem]
    ports: ["${MAYFLY_PUBLISH_REDIS:-127.0.0.1:6379}:6379"]

  dispatcher:
    environment:
      MAYFLY_NATS_CA: /etc/mayfly/ca.pem
      MAYFLY_REDIS_CA: /etc/mayfly/ca.pem
      MAYFLY_TLS_CERT: /etc/mayfly/cert.pem
      MAYFLY_TLS_KEY: /etc/mayfly/key.pem

  worker:
    environment:
      MAYFLY_NATS_CA: /etc/mayfly/ca.pem
      MAYFLY_REDIS_CA: /etc/mayfly/ca.pem
