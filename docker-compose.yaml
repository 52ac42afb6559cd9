# Airflow on two Celery workers, with Postgres, Redis, S3 storage and the emulator. See docs/deployment.md.
#
#   docker compose up                               http://127.0.0.1:8080, with emulated answers and no key
#   OPENAI_BATCH_API_KEY=sk-... docker compose up   the same against OpenAI, which bills
#
# It is for one trusted machine: the UI has no login, and the passwords are in this file.
name: openai-batch

x-keys: &keys
  AWS_ACCESS_KEY_ID: local
  AWS_SECRET_ACCESS_KEY: local-only

x-airflow: &airflow
  build: .
  init: true
  restart: unless-stopped
  volumes:
    - ./dags:/opt/airflow/dags:ro
  depends_on:
    init: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"

    AIRFLOW__OPENAI_BATCH__STORE_CONN_ID: warehouse
    AIRFLOW__OPENAI_BATCH__WORKSPACE: s3://storage@lake/workspace
    AIRFLOW__OPENAI_BATCH__POLL_INTERVAL: "3"
    OPENAI_BATCH_EXAMPLE_OUTPUT: s3://storage@lake/examples

    AIRFLOW_CONN_WAREHOUSE: postgresql://airflow:airflow@postgres:5432/airflow
    AIRFLOW_CONN_STORAGE: >-
      {"conn_type": "aws", "login": "local", "password": "local-only", "extra": {"endpoint_url": "http://s3:8333"}}
    # With a key, `base_url` takes the place of the host. OPENAI_API_KEY is not read, as many shells have it set.
    AIRFLOW_CONN_OPENAI_DEFAULT: >-
      {"conn_type": "openai_batch", "host": "http://emulator:8765/emulator/v1",
      "password": "${OPENAI_BATCH_API_KEY:-sk-emulator}",
      "extra": {"openai_client_kwargs": {"base_url": "${OPENAI_BATCH_API_KEY:+https://api.openai.com/v1}"}}}

    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS: "True"
    AIRFLOW__API__BASE_URL: http://127.0.0.1:8080
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:airflow@postgres:5432/airflow
    AIRFLOW__CELERY__RESULT_BACKEND: db+postgresql+psycopg://airflow:airflow@postgres:5432/airflow
    AIRFLOW__CELERY__BROKER_URL: redis://redis:6379/0
    AIRFLOW__CELERY__WORKER_CONCURRENCY: "2"
    # Each container would otherwise make up its own.
    AIRFLOW__CORE__FERNET_KEY: bG9jYWwtb25seS1sb2NhbC1vbmx5LWxvY2FsLW9ubHk=
    AIRFLOW__API__SECRET_KEY: local-only-local-only-local-only-local-only-local-only-local-only
    AIRFLOW__API_AUTH__JWT_SECRET: local-only-local-only-local-only-local-only-local-only-local-only

x-often: &often {interval: 3s, timeout: 10s, retries: 60}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment: {POSTGRES_USER: airflow, POSTGRES_PASSWORD: airflow, POSTGRES_DB: airflow}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {<<: *often, test: pg_isready --host 127.0.0.1 --username airflow}

  redis:
    image: redis:8
    restart: unless-stopped
    command: redis-server
    healthcheck: {<<: *often, test: redis-cli ping}

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: weed
    command: >-
      server -s3 -dir=/data -ip=127.0.0.1 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -master.peers=none -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=64 -volume.preStopSeconds=0
    environment: *keys
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]

  emulator:
    build: .
    init: true
    restart: unless-stopped
    command: openai-batch emulator --host 0.0.0.0 --port 8765 --cap 20000 --error-rate 0.02 --run-seconds 5

  # Airflow's tables, the bucket, and the table that the SQL example reads.
  init:
    <<: *airflow
    restart: on-failure:10
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_started}
    command:
      - python
      - -c
      - |
        import os, subprocess, pandas, s3fs
        subprocess.run(["airflow", "db", "migrate"], check=True)
        s3fs.S3FileSystem().makedirs("lake", exist_ok=True)
        tickets = pandas.read_csv("dags/data/tickets.csv", dtype=str)
        tickets.to_sql("tickets", os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"], if_exists="replace", index=False)

  api-server:
    <<: *airflow
    command: airflow api-server
    ports: ["127.0.0.1:8080:8080"]

  scheduler:
    <<: *airflow
    command: airflow scheduler

  dag-processor:
    <<: *airflow
    command: airflow dag-processor

  triggerer:
    <<: *airflow
    hostname: triggerer
    command: airflow triggerer

  worker-1:
    <<: *airflow
    hostname: worker-1
    command: airflow celery worker --celery-hostname worker-1

  worker-2:
    <<: *airflow
    hostname: worker-2
    command: airflow celery worker --celery-hostname worker-2

volumes:
  postgres:
  s3:
