# MinIO, etcd and three agents in three zones. Nobody logs in, so ports are published on loopback only.
#
#   docker compose up --wait                         MinIO, the profile that .env chooses
#   docker compose --profile localstack up --wait    LocalStack's S3, with a bucket from infra/modules/storage
#
# MILLRACE_ACK_AFTER=etcd, in the environment or in .env, makes topics quick by default.
# Clients on the host use 127.0.0.1:9092. Containers on the network "millrace" use agent-a:19092.
name: millrace

x-agent: &agent
  build: ..
  stop_grace_period: 30s
  restart: on-failure
  healthcheck:
    test: [CMD, /millrace, health, --ready]
    interval: 2s
    start_period: 60s

x-environment: &environment
  MILLRACE_ACK_AFTER: ${MILLRACE_ACK_AFTER:-bucket}
  MILLRACE_ETCD: http://etcd:2379
  MILLRACE_LISTEN: 0.0.0.0:9092,0.0.0.0:19092
  MILLRACE_STORE: s3://millrace/records?region=us-east-1&endpoint=http://store:9000
  AWS_ACCESS_KEY_ID: millrace
  AWS_SECRET_ACCESS_KEY: millrace-secret

x-depends-on: &depends-on
  etcd: {condition: service_healthy}
  minio: {condition: service_healthy, required: false}
  bucket: {condition: service_completed_successfully, required: false}

services:
  agent-a:
    <<: *agent
    command: [agent, --zone, a, --advertise, "127.0.0.1:9092,agent-a:19092"]
    environment: *environment
    depends_on: *depends-on
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:8080:8080"]
  agent-b:
    <<: *agent
    command: [agent, --zone, b, --advertise, "127.0.0.1:9093,agent-b:19092"]
    environment: *environment
    depends_on: *depends-on
    ports: ["127.0.0.1:9093:9092", "127.0.0.1:8081:8080"]
  agent-c:
    <<: *agent
    command: [agent, --zone, c, --advertise, "127.0.0.1:9094,agent-c:19092"]
    environment: *environment
    depends_on: *depends-on
    ports: ["127.0.0.1:9094:9092", "127.0.0.1:8082:8080"]

  etcd:
    build:
      dockerfile_inline: |
        FROM debian:13-slim
        RUN apt-get update && apt-get install --yes --no-install-recommends etcd-server etcd-client
    command: [etcd, --data-dir, /data/etcd, --snapshot-count, "2000", --listen-client-urls, "http://0.0.0.0:2379", --advertise-client-urls, "http://etcd:2379"]
    volumes: [etcd:/data]
    healthcheck:
      test: [CMD, etcdctl, endpoint, health]
      interval: 2s
      start_period: 60s

  minio:
    profiles: [minio]
    image: ${MINIO_IMAGE:-quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z}
    entrypoint: [sh, -c, mkdir -p /data/millrace && exec minio server /data] # a top-level folder is a bucket
    environment:
      MINIO_ROOT_USER: millrace
      MINIO_ROOT_PASSWORD: millrace-secret
      MINIO_UPDATE: "off"
    volumes: [minio:/data]
    networks: {default: {aliases: [store]}}
    ports: ["127.0.0.1:9000:9000"]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      start_period: 60s

  # LocalStack forgets its bucket when it stops, so end this profile with `down --volumes`.
  localstack:
    profiles: [localstack]
    image: ${LOCALSTACK_IMAGE:-localstack/localstack:4.9}
    environment:
      SERVICES: s3
      GATEWAY_LISTEN: 0.0.0.0:4566,0.0.0.0:9000
    networks: {default: {aliases: [store]}}
    ports: ["127.0.0.1:4566:4566"]

  bucket:
    profiles: [localstack]
    image: hashicorp/terraform:1.13
    entrypoint: [sh, -c, cp -r /src /work && cd /work/localstack/terraform && terraform init && terraform apply -auto-approve]
    environment:
      AWS_ENDPOINT_URL: http://store:9000
    volumes:
      - ../infra/modules/storage:/src/infra/modules/storage:ro
      - ./terraform:/src/localstack/terraform:ro
    depends_on:
      localstack: {condition: service_healthy}

networks:
  default:
    name: millrace

volumes:
  etcd:
  minio:
