# Three NATS nodes, two aggregators, a projector, the router and the console: see docs/cluster.md.
name: batonlog

x-batonlog: &batonlog
  build: .
  init: true
  restart: unless-stopped
  environment:
    BATONLOG_LOG_FORMAT: json
    BATONLOG_LOG_LEVEL: info
    # The name under which other containers, such as Prometheus, reach the console.
    BATONLOG_HTTP_HOSTS: console

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 3
  start_period: 5m

x-node: &node
  <<: *batonlog
  depends_on:
    init: {condition: service_completed_successfully}
  healthcheck:
    <<: *checks
    test:
      - CMD
      - python
      - -c
      - &fetch import sys, urllib.request; urllib.request.urlopen(sys.argv[1])
      - http://127.0.0.1:8222/healthz?js-server-only=true

x-role: &role
  <<: *batonlog
  volumes: [workspace:/data]
  healthcheck:
    <<: *checks
    test: [CMD, python, -c, *fetch, "http://127.0.0.1:8642/readyz"]

x-after-nodes: &after-nodes
  depends_on:
    nats-1: {condition: service_healthy}
    nats-2: {condition: service_healthy}
    nats-3: {condition: service_healthy}

x-after-aggregator: &after-aggregator
  depends_on:
    aggregator-1: {condition: service_healthy}

services:
  init:
    <<: *batonlog
    restart: "no"
    command: cluster init /cluster --node nats-1 --node nats-2 --node nats-3
    volumes:
      - workspace:/data
      - nats-1:/cluster/nats-1
      - nats-2:/cluster/nats-2
      - nats-3:/cluster/nats-3

  nats-1:
    <<: *node
    command: cluster node /cluster/nats-1
    volumes: [nats-1:/cluster/nats-1]
    ports: ["127.0.0.1:4222:4222"]

  nats-2:
    <<: *node
    command: cluster node /cluster/nats-2
    volumes: [nats-2:/cluster/nats-2]
    ports: ["127.0.0.1:4223:4222"]

  nats-3:
    <<: *node
    command: cluster node /cluster/nats-3
    volumes: [nats-3:/cluster/nats-3]
    ports: ["127.0.0.1:4224:4222"]

  aggregator-1:
    <<: [*role, *after-nodes]
    command: role aggregator --name aggregator-1 --listen 127.0.0.1:8642

  aggregator-2:
    <<: [*role, *after-nodes]
    command: role aggregator --name aggregator-2 --listen 127.0.0.1:8642

  projector:
    <<: [*role, *after-aggregator]
    command: role projector --listen 127.0.0.1:8642

  router:
    <<: [*role, *after-aggregator]
    command: role router --listen 127.0.0.1:8642

  console:
    <<: [*role, *after-aggregator]
    command: role web --listen 0.0.0.0:8642
    ports: ["127.0.0.1:8642:8642"]

volumes:
  workspace:
  nats-1:
  nats-2:
  nats-3:
