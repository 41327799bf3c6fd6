# The whole service on one machine. Run deploy/new-env first; docs/deployment.md has the rest.
name: polystain

x-service: &service
  restart: unless-stopped
  networks: [backend]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-polystain: &polystain
  <<: *service
  init: true
  read_only: true
  cap_drop: [ALL]
  tmpfs: [/tmp]
  networks: [backend, outside]
  # Any other POLYSTAIN_* setting in .env reaches the gateway and the workers too.
  env_file: [.env]
  environment:
    POLYSTAIN_API_KEY: ${POLYSTAIN_API_KEY:?run deploy/new-env}
    POLYSTAIN_DATABASE_URL: postgresql://polystain:${POSTGRES_PASSWORD:?run deploy/new-env}@postgres:5432/polystain
    POLYSTAIN_BROKER_URL: redis://:${REDIS_PASSWORD:?run deploy/new-env}@redis:6379/0
    POLYSTAIN_STORAGE_URL: s3://polystain
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_ACCESS_KEY_ID: polystain
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run deploy/new-env}
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
    s3: {condition: service_healthy}

x-healthcheck: &healthcheck
  interval: 5s
  timeout: 5s
  start_period: 60s

services:
  api:
    <<: *polystain
    build: {context: ., dockerfile: Dockerfile.api}
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1:8000}:8000"]
    volumes: ["api-scratch:/var/lib/polystain", "models:/models:ro"]

  worker:
    <<: *polystain
    build: {context: ., dockerfile: Dockerfile.worker}
    stop_grace_period: 30s
    volumes: ["worker-scratch:/var/lib/polystain", "models:/models"]

  postgres:
    <<: *service
    image: postgres:18
    command: [postgres, -c, listen_addresses=0.0.0.0]
    environment:
      POSTGRES_USER: polystain
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/new-env}
    shm_size: 256m
    stop_grace_period: 60s
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, polystain]

  # Redis only wakes the workers, so it stores nothing.
  redis:
    <<: *service
    image: redis:8.8
    command: [redis-server, --bind, 0.0.0.0, --save, "", --requirepass, "${REDIS_PASSWORD:?run deploy/new-env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run deploy/new-env}
    healthcheck:
      <<: *healthcheck
      test: [CMD, redis-cli, -e, -h, 127.0.0.1, ping]

  # SeaweedFS's filer and volume ports serve objects without credentials, so only S3 leaves the container.
  s3:
    <<: *service
    image: chrislusf/seaweedfs:4.18
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -volume.preStopSeconds=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: polystain
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run deploy/new-env}
    stop_grace_period: 60s
    volumes: ["objects:/data"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

networks:
  backend:
    internal: true
  outside:

volumes:
  api-scratch:
  models:
  objects:
  postgres:
  worker-scratch:
