# A whole fleet on one machine. docs/operations.md lists the variables.
#
#   make fleet WORKERS=3    builds the images, makes the credentials and brings it up
#   scripts/compose.sh ps   any other command of Compose's
name: mayfly

x-service: &service
  restart: unless-stopped
  read_only: true
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-node: &node
  <<: *service
  image: ${MAYFLY_IMAGE:-mayfly:latest}
  pull_policy: never # a name without a registry is anybody's on a public one
  cap_drop: [ALL]

x-health: &health
  interval: 3s
  timeout: 5s
  retries: 3
  start_period: 2m

services:
  nats:
    <<: *service
    image: ${MAYFLY_NATS_IMAGE:-nats:2.15-alpine}
    command: [--config, /etc/mayfly/nats.conf, --store_dir, /data]
    cap_drop: [ALL]
    volumes:
      - nats:/data
      - ./nats.conf:/etc/mayfly/nats.conf:ro
      - ${MAYFLY_SECRETS:-./secrets}/nats:/etc/mayfly/secrets:ro
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  redis:
    <<: *service
    image: ${MAYFLY_REDIS_IMAGE:-redis:7-alpine}
    command: [redis-server, /etc/mayfly/redis.conf]
    env_file: ${MAYFLY_SECRETS:-./secrets}/redis-admin.env
    tmpfs: ["/tmp:mode=1777"]
    volumes:
      - redis:/data
      - ./redis.conf:/etc/mayfly/redis.conf:ro
      - ${MAYFLY_SECRETS:-./secrets}/redis:/etc/mayfly/secrets:ro
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, -e, -s, /tmp/redis.sock, --user, admin, ping]

  dispatcher:
    <<: *node
    command: [dispatcher]
    hostname: dispatcher
    env_file: ${MAYFLY_SECRETS:-./secrets}/users/dispatcher.env
    environment:
      MAYFLY_CONFIG: /etc/mayfly/mayfly.yaml
      MAYFLY_LISTEN: ":7070"
    ports: ["${MAYFLY_PUBLISH:-127.0.0.1:7070}:7070"]
    volumes:
      - dispatcher:/var/lib/mayfly
      - ${MAYFLY_SECRETS:-./secrets}/dispatcher:/etc/mayfly:ro
    depends_on:
      nats: {condition: service_healthy}
      redis: {condition: service_healthy}
    stop_grace_period: 15s
    healthcheck:
      <<: *health
      test: [CMD, dispatcher, --probe]

  worker:
    <<: *node
    command: [mayfly-init, worker]
    # Replicas share the volume, and each takes a key from it. With the host's name
    # that makes the node's, so a new container clears up after the one it replaces.
    hostname: worker
    user: "0:0" # the owner of the container's cgroup
    cap_add: [SETUID, SETGID, SETFCAP] # to give a user namespace its users
    # The engine's own profiles refuse namespaces and mounts, even inside a user namespace.
    security_opt: ["no-new-privileges:true", "seccomp=./seccomp.json", "apparmor=unconfined"]
    tmpfs: ["/tmp:mode=1777"]
    env_file: ${MAYFLY_SECRETS:-./secrets}/users/worker.env
    environment:
      MAYFLY_CONFIG: /etc/mayfly/mayfly.yaml
      MAYFLY_STATE: /state
      MAYFLY_HEALTH_LISTEN: 127.0.0.1:7071
      MAYFLY_BACKEND: gvisor
      MAYFLY_IMAGE_FILES: /usr/share/mayfly/images
      MAYFLY_IMAGE_CACHE: /cache
      XDG_CACHE_HOME: /cache # for snapshots, which in /tmp would count against their sandbox's memory
      MAYFLY_RUNTIME: ${MAYFLY_RUNTIME:-} # refused without compose.engine.yaml, and so never ignored
      MAYFLY_SLOTS: ${MAYFLY_SLOTS:-}
      MAYFLY_MAX_MEMORY: ${MAYFLY_MAX_MEMORY:-}
      MAYFLY_WARM: ${MAYFLY_WARM:-}
    volumes:
      - worker:/state
      - images:/cache
      - ${MAYFLY_SECRETS:-./secrets}/worker:/etc/mayfly:ro
    depends_on:
      dispatcher: {condition: service_healthy}
    stop_grace_period: 10m # the drain, and storing its live sandboxes
    healthcheck:
      <<: *health
      start_period: 10m # the first start unpacks the images
      test: [CMD, worker, --probe]

volumes:
  nats:
  redis:
  dispatcher:
  worker:
  images:
