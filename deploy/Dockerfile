# The dispatcher and the worker. The context is a folder that holds the programs,
# built for Linux without cgo; `scripts/images.sh --fleet` does both steps.
FROM scratch AS empty
WORKDIR /empty

FROM scratch
COPY --from=empty --chown=65532:65532 /empty /var/lib/mayfly
COPY dispatcher worker mayfly-guest /usr/local/bin/
ENV MAYFLY_STATE=/var/lib/mayfly
USER 65532:65532
CMD ["dispatcher"]
