# Builds an image from one of the package lists in this folder:
#
#   docker build --build-arg LIST=python.packages -t mayfly-python deploy/images
#
# BASE may be any Debian or Ubuntu image.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
ARG LIST
COPY finish.sh ${LIST} /tmp/build/
RUN apt-get update \
 && sed 's/#.*//' /tmp/build/*.packages \
  | DEBIAN_FRONTEND=noninteractive xargs apt-get install -y --no-install-recommends \
 && sh /tmp/build/finish.sh \
 && rm -r /tmp/build
ENV LANG=C.UTF-8
CMD ["bash"]
