# The cluster shape on one machine, for trying it out:
#
#   export VAGUS_TOKEN=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml up --build
#
# The three servers have no passwords, so they publish no port.
name: vagus

x-vagus: &vagus
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  stop_grace_period: 1m
  environment: {VAGUS_CONFIG: /etc/vagus/vagus.yaml}
  configs:
    - {source: settings, target: /etc/vagus/vagus.yaml}
    - {source: tokens, target: /etc/vagus/tokens.yaml}
  depends_on: [kafka, opensearch, influxdb]

services:
  agent:
    <<: *vagus
    command: [serve, --roles, agent]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
  collector:
    <<: *vagus
    command: [serve, --roles, collector]
    deploy: {replicas: 2}
  aggregator:
    <<: *vagus
    command: [serve, --roles, aggregator]
    deploy: {replicas: 2}
  query:
    <<: *vagus
    command: [serve, --roles, query]
    ports: ["127.0.0.1:7470:7470"]

  # Grafana is at http://localhost:3000, as admin with the token for a password.
  dashboards:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [dashboards, --out, /provisioning, --vagus-url, "http://query:7470", --influxdb-url, "http://influxdb:8086"]
    environment: {VAGUS_READ_TOKEN: named}
    user: "0" # a new volume belongs to root
    volumes: ["provisioning:/provisioning"]
  grafana:
    image: grafana/grafana:12.2.0
    restart: unless-stopped
    environment: {VAGUS_READ_TOKEN: "${VAGUS_TOKEN}", GF_SECURITY_ADMIN_PASSWORD: "${VAGUS_TOKEN}", GF_ANALYTICS_REPORTING_ENABLED: "false"}
    volumes: ["provisioning:/etc/grafana/provisioning:ro"]
    ports: ["127.0.0.1:3000:3000"]
    depends_on: {dashboards: {condition: service_completed_successfully}}

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
  opensearch:
    image: opensearchproject/opensearch:3.5.0
    environment:
      discovery.type: single-node
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      OPENSEARCH_JAVA_OPTS: -Xms2g -Xmx2g
    volumes: ["opensearch:/usr/share/opensearch/data"]
  influxdb:
    image: influxdb:1.8.10
    environment:
      INFLUXDB_REPORTING_DISABLED: "true"
      INFLUXDB_DATA_INDEX_VERSION: tsi1
    volumes: ["influxdb:/var/lib/influxdb"]

configs:
  settings:
    content: |
      listen: {http: "0.0.0.0:7470", otlp_grpc: "0.0.0.0:4317", otlp_http: "0.0.0.0:4318"}
      access: {tokens: /etc/vagus/tokens.yaml}
      kafka: {brokers: ["kafka:9092"]}
      elasticsearch: {urls: ["http://opensearch:9200"]}
      influxdb: {url: "http://influxdb:8086"}
  tokens:
    content: |
      tokens:
        - {name: admin, scopes: [admin], token: "${VAGUS_TOKEN:?set it to a random text of 16 or more characters}"}

volumes:
  provisioning:
  kafka:
  opensearch:
  influxdb:
