# Two profiles:
#   shop    Strait replicating a shop from PostgreSQL to MariaDB, with Kafka, Prometheus and Grafana. See docs/reference/deploy.md.
#   oracle  Oracle Database Free, set up for capture, for the tests that need a real server. See docs/reference/oracle.md.
#
# No variable is marked as required with ":?", since Compose would then demand it of both profiles.
# A service that lacks its password does not start.
name: strait

services:
  kafka:
    profiles: [shop]
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      CLUSTER_ID: c3RyYWl0LXNob3AtZGVtbw
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:9092,OUTSIDE://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://127.0.0.1:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # Strait uses transactions and consumer groups, whose topics want three brokers by default.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports:
      - 127.0.0.1:19092:19092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 15s
      timeout: 30s
      start_period: 2m

  postgres:
    profiles: [shop]
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=4GB]
    environment:
      # A superuser, so that capture can install its event triggers.
      POSTGRES_USER: strait
      POSTGRES_PASSWORD_FILE: /run/secrets/password
      POSTGRES_DB: shop
    secrets: [password]
    ports:
      - 127.0.0.1:15432:5432
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./shop/schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro
      - ./shop/traffic.sql:/traffic.sql:ro
    healthcheck:
      # Over TCP, where it does not listen until the schema is in.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=strait, --dbname=shop]
      interval: 5s
      start_period: 2m

  mariadb:
    profiles: [shop]
    image: mariadb:11.8
    restart: unless-stopped
    environment:
      MARIADB_ROOT_PASSWORD_FILE: /run/secrets/password
      MARIADB_USER: strait
      MARIADB_PASSWORD_FILE: /run/secrets/password
      MARIADB_DATABASE: shop
    secrets: [password]
    ports:
      - 127.0.0.1:13306:3306
    volumes:
      - mariadb:/var/lib/mysql
    healthcheck:
      test: [CMD, healthcheck.sh, --connect, --innodb_initialized]
      interval: 5s
      start_period: 2m

  strait:
    profiles: [shop]
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    command: [manager, --listen, "0.0.0.0:7809"]
    environment:
      STRAIT_KAFKA: kafka:9092
      STRAIT_TOKEN: ${STRAIT_TOKEN:-}
      # The name by which Prometheus asks.
      STRAIT_HOSTS: strait
      SHOP_PASSWORD: ${SHOP_PASSWORD:-}
    ports:
      - 127.0.0.1:7809:7809
    volumes:
      - strait:/var/lib/strait
      - ./compose/dirprm:/var/lib/strait/dirprm:ro
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      kafka: { condition: service_healthy }
      postgres: { condition: service_healthy }
      mariadb: { condition: service_healthy }
    healthcheck:
      # The image has no HTTP client.
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/7809 && printf 'GET /readyz HTTP/1.0\r\nHost:localhost\r\n\r\n' >&3 && head -n 1 <&3 | grep -q ' 200 '
      interval: 5s
      start_period: 1m

  prometheus:
    profiles: [shop]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [strait_token]
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - prometheus:/prometheus
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    profiles: [shop]
    image: grafana/grafana:12.4.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/strait.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    secrets: [password]
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - grafana:/var/lib/grafana
      - ./compose/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/strait.yaml:ro
      - ./compose/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/strait.yaml:ro
      - ./monitoring/dashboard.json:/etc/grafana/dashboards/strait.json:ro
    depends_on: [prometheus]

  oracle:
    profiles: [oracle]
    image: gvenzl/oracle-free:23
    environment:
      # Letters and digits.
      ORACLE_PASSWORD: ${STRAIT_ORACLE_PASSWORD:-}
    ports:
      - 127.0.0.1:1521:1521
    volumes:
      - ./oracle:/container-entrypoint-initdb.d:ro
    healthcheck:
      test: [CMD, healthcheck.sh]
      interval: 10s
      retries: 60

secrets:
  password:
    environment: SHOP_PASSWORD
  strait_token:
    environment: STRAIT_TOKEN

volumes:
  grafana:
  kafka:
  mariadb:
  postgres:
  prometheus:
  strait:
