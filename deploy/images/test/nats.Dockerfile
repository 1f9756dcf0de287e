# The server is the entrypoint, as in the official image. scripts/images.sh
# builds it at the version in go.mod.
FROM scratch
COPY nats-server /usr/local/bin/nats-server
EXPOSE 4222 6222 8222
ENTRYPOINT ["nats-server"]
