# An agent and a browser whose only way out is Egret. docs/reference/deploy.md describes it.
#
#   docker compose up
#   EGRET_HOST=balancer docker compose --profile replicas up

x-hardened: &hardened
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-egret: &egret
  <<: *hardened
  build:
    context: .
    args:
      BUILD_IMAGE: ${EGRET_BUILD_IMAGE:-rust:1-slim-bookworm}
      BASE_IMAGE: ${EGRET_BASE_IMAGE:-debian:bookworm-slim}
  environment:
    EGRET_CONFIG: /config/compose.json5

x-proxy: &proxy
  <<: *egret
  restart: unless-stopped
  # Longer than proxy.timeouts.drain.
  stop_grace_period: 15s
  ulimits:
    nofile: { soft: 16384, hard: 16384 }
  healthcheck:
    test: [CMD, egret, health, "127.0.0.1:9128"]
    interval: 2s
    start_period: 20s

x-replica: &replica
  <<: *proxy
  profiles: [replicas]
  environment:
    EGRET_CONFIG: /config/compose-replicas.json5
  networks: [balanced, store, outside]
  volumes:
    - ./config:/config:ro
    - ./certs:/certs:ro
    - agent-token:/run/agent:ro
    - store-login:/run/store:ro
    # Each writes a log of its own in the one folder, so either can read both.
    - replica-state:/var/lib/egret
  depends_on:
    postgres: { condition: service_healthy }

x-tools: &tools
  BASE_IMAGE: ${EGRET_TOOLS_IMAGE:-debian:bookworm-slim}

x-confined: &confined
  <<: *hardened
  user: "65534:65534"
  init: true
  # Older engines pass the look-ups of an internal network on to the host's name server.
  dns: [127.0.0.1]

# A bridge that has no address of the host's, so that the host's own servers are out of reach too.
x-closed: &closed
  internal: true
  driver_opts:
    com.docker.network.bridge.inhibit_ipv4: "true"

services:
  # Makes the authority, the agent's token and the store's password, once.
  setup:
    <<: *egret
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    entrypoint: [sh, /scripts/setup.sh]
    healthcheck: { disable: true }
    volumes:
      - ./packaging/compose:/scripts:ro
      - ./config:/config:ro
      - ./certs:/certs
      - agent-token:/run/agent
      - store-login:/run/store
      - trust:/run/trust

  egret:
    <<: *proxy
    networks: [inside, outside]
    volumes:
      - ./config:/config:ro
      - ./certs:/certs:ro
      - agent-token:/run/agent:ro
      - state:/var/lib/egret
    depends_on:
      setup: { condition: service_completed_successfully }

  # It listens on the host's own loopback. `docker compose logs console` shows the login link.
  console:
    <<: *egret
    restart: unless-stopped
    network_mode: host
    command: [console, --listen, "127.0.0.1:${EGRET_CONSOLE_PORT:-3130}"]
    healthcheck: { disable: true }
    volumes:
      - ./config:/config:ro
      - state:/var/lib/egret
    depends_on:
      egret: { condition: service_healthy }

  agent:
    <<: *confined
    build:
      context: packaging/compose
      args: { <<: *tools, PACKAGES: ca-certificates curl }
    entrypoint: [sh, /scripts/behind-proxy.sh]
    command: [sh, /scripts/agent.sh]
    environment:
      HOME: /tmp
      EGRET_HOST: ${EGRET_HOST:-egret}
      # DevTools answers to an address, and not to a name.
      BROWSER_ADDRESS: 10.53.0.10
    networks: [inside]
    volumes:
      - ./packaging/compose:/scripts:ro
      - agent-token:/run/agent:ro
      - trust:/run/trust:ro
    depends_on:
      egret: { condition: service_healthy }

  browser:
    <<: *confined
    build:
      context: packaging/compose
      args: { <<: *tools, PACKAGES: chromium-headless-shell libnss3-tools socat }
    restart: unless-stopped
    command: [sh, /scripts/browser.sh]
    environment:
      HOME: /tmp
      EGRET_HOST: ${EGRET_HOST:-egret}
    shm_size: 512mb
    networks:
      inside: { ipv4_address: 10.53.0.10 }
    volumes:
      - ./packaging/compose:/scripts:ro
      - trust:/run/trust:ro
    depends_on:
      egret: { condition: service_healthy }

  replica-1: *replica
  replica-2: *replica

  balancer:
    <<: *confined
    profiles: [replicas]
    build:
      context: packaging/compose
      args: { <<: *tools, PACKAGES: haproxy }
    restart: unless-stopped
    command: [haproxy, -db, -f, /scripts/haproxy.cfg]
    networks: [inside, balanced]
    volumes:
      - ./packaging/compose:/scripts:ro
    depends_on:
      replica-1: { condition: service_healthy }
      replica-2: { condition: service_healthy }

  postgres:
    <<: *confined
    profiles: [replicas]
    build:
      context: packaging/compose
      args: { <<: *tools, PACKAGES: postgresql }
    restart: unless-stopped
    user: postgres
    command: [sh, /scripts/postgres.sh]
    # A fast shutdown, which does not wait for the replicas to hang up.
    stop_signal: SIGINT
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, egret]
      interval: 2s
      start_period: 60s
    networks: [store]
    volumes:
      - ./packaging/compose:/scripts:ro
      - store-login:/run/store:ro
      - database:/var/lib/postgresql
    depends_on:
      setup: { condition: service_completed_successfully }

# The policies name the two subnets, in the allowFrom of the browser's port.
networks:
  inside:
    <<: *closed
    name: egret-inside
    ipam:
      config: [{ subnet: 10.53.0.0/25, ip_range: 10.53.0.64/26 }]
  balanced:
    <<: *closed
    ipam:
      config: [{ subnet: 10.53.0.128/25 }]
  store: *closed
  outside: {}

volumes:
  state: {}
  trust: {}
  agent-token: {}
  store-login: {}
  replica-state: {}
  database: {}
