# A whole network on one machine, for trials and integration tests. Whoever controls this machine
# holds all three helpers' keys, so it gives no privacy.
name: ipa

x-confined: &confined
  user: "10001:10001"
  read_only: true
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

x-ipa: &ipa
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile}

x-after-set-up: &after-set-up
  depends_on:
    set-up: {condition: service_completed_successfully}
  restart: unless-stopped

x-helper: &helper
  <<: [*ipa, *after-set-up]
  stop_grace_period: 130s
  healthcheck:
    test: [CMD, python, /opt/ipa/probe.py, /readyz]
    interval: 30s
    start_period: 5m
    start_interval: 2s

services:
  set-up:
    <<: *ipa
    build: {context: .., dockerfile: deploy/Dockerfile, target: set-up}
    network_mode: none
    environment:
      ADDRESS_A: helper-a:8443
      ADDRESS_B: helper-b:8443
      ADDRESS_C: helper-c:8443
      SITE: ${IPA_SITE:-shop.example}
      BUDGET: ${IPA_BUDGET:-1}
    volumes:
      - helper-a:/srv/helper-a
      - helper-b:/srv/helper-b
      - helper-c:/srv/helper-c
      - collector:/srv/collector
      - broker:/srv/broker

  helper-a:
    <<: *helper
    volumes: [helper-a:/var/lib/ipa, cache-a:/var/cache/ipa]

  helper-b:
    <<: *helper
    volumes: [helper-b:/var/lib/ipa, cache-b:/var/cache/ipa]

  helper-c:
    <<: *helper
    volumes: [helper-c:/var/lib/ipa, cache-c:/var/cache/ipa]

  # docker compose run --rm collector COMMAND...
  collector:
    <<: *ipa
    profiles: [commands]
    entrypoint: [ipa-collector]
    command: [--help]
    environment:
      IPA_COLLECTOR_CONFIG: collector.toml
      TMPDIR: /var/cache/ipa # a large query spills to disk, and /tmp is memory
    volumes: [collector:/var/lib/ipa, /var/cache/ipa]
    depends_on:
      helper-a: {condition: service_healthy}
      helper-b: {condition: service_healthy}
      helper-c: {condition: service_healthy}

  # Start it once add-site.sh has made the collector's login.
  listener:
    <<: *ipa
    profiles: [live]
    restart: unless-stopped
    entrypoint:
      [ipa-collector, listen, --store, events, --host, broker, --port, "8883",
       --login, /var/lib/mosquitto/collector-login.toml, --ca-file, /var/lib/mosquitto/broker.pem]
    environment:
      TMPDIR: /var/cache/ipa
    volumes: [collector:/var/lib/ipa, /var/cache/ipa, broker:/var/lib/mosquitto:ro]
    depends_on: [broker]

  broker:
    <<: [*confined, *after-set-up]
    image: eclipse-mosquitto:2.0
    entrypoint: [mosquitto, -c, /etc/mosquitto/mosquitto.conf]
    stop_grace_period: 120s # to save a long queue
    ports: ["127.0.0.1:8883:8883"]
    volumes: ["./mosquitto:/etc/mosquitto:ro", broker:/var/lib/mosquitto]

volumes:
  helper-a:
  helper-b:
  helper-c:
  cache-a:
  cache-b:
  cache-c:
  collector:
  broker:
