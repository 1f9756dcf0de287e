# Shaped like nats:alpine, whose wget is the health check in compose.yaml.
FROM mayfly-test-redis:latest
COPY --from=mayfly-test-nats:latest /usr/local/bin/nats-server /usr/local/bin/
ENTRYPOINT ["nats-server"]
