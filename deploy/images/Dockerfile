# Builds an image from one of the package lists in this folder, and the setup script
# of the same name if there is one:
#
#   docker build --build-arg NAME=python -t mayfly-python deploy/images
#
# BASE may be any Debian or Ubuntu image. For go, it must have Go, as golang:bookworm does.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
ARG NAME
COPY dpkg.cfg /etc/dpkg/dpkg.cfg.d/mayfly
COPY finish.sh ${NAME}.* /tmp/build/
RUN apt-get update \
 && sed 's/#.*//' /tmp/build/*.packages \
  | DEBIAN_FRONTEND=noninteractive xargs apt-get install -y --no-install-recommends \
 && sh /tmp/build/finish.sh
ENV LANG=C.UTF-8
CMD ["bash"]
