# This project's DAGs in Airflow on Postgres, with a bucket emulator. docs/reference/airflow.md has the commands.
# Every secret is made at the first start, and stays in a volume.
name: shardmill

x-image: &image
  build:
    context: .
    dockerfile: deploy/airflow.Dockerfile

x-airflow: &airflow
  <<: *image
  environment:
    # Airflow writes its random keys to airflow.cfg, which the services share through this folder.
    AIRFLOW_HOME: /opt/shardmill/.local/airflow
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_CMD: >-
      sh -c 'printf %s postgresql+psycopg://airflow:$$(cat /opt/shardmill/secrets/postgres)@postgres:5432/airflow'
    AIRFLOW__CORE__DAGS_FOLDER: /opt/shardmill/dags
    AIRFLOW__CORE__PLUGINS_FOLDER: /opt/shardmill/plugins
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__API__BASE_URL: http://127.0.0.1:8080
    AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT: "60"
    # For real buckets, remove these two and add a Google connection in the UI.
    STORAGE_EMULATOR_HOST: http://bucket:9023
    AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT: '{"conn_type": "google_cloud_platform", "extra": {"is_anonymous": true}}'
  volumes:
    - ./dags:/opt/shardmill/dags:ro
    - ./plugins:/opt/shardmill/plugins:ro
    - ./include/datasets:/opt/shardmill/include/datasets:ro
    - ./examples:/opt/shardmill/examples:ro
    - state:/opt/shardmill/.local
    - secrets:/opt/shardmill/secrets:ro

x-service: &service
  <<: *airflow
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    bucket: {condition: service_started}

services:
  password:
    <<: *image
    command:
      - sh
      - -c
      - >-
        test -s /opt/shardmill/secrets/postgres ||
        python -c 'import secrets; print(secrets.token_hex())' > /opt/shardmill/secrets/postgres
    volumes:
      - secrets:/opt/shardmill/secrets

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: airflow
      POSTGRES_DB: airflow
      POSTGRES_PASSWORD_FILE: /opt/shardmill/secrets/postgres
    volumes:
      - postgres:/var/lib/postgresql/data
      - secrets:/opt/shardmill/secrets:ro
    healthcheck:
      # Over TCP, since the image's first, short-lived server answers on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, airflow]
      interval: 2s
      retries: 30
    restart: unless-stopped
    depends_on:
      password: {condition: service_completed_successfully}

  bucket:
    <<: *image
    command: [gcp-storage-emulator, --data-dir, /opt/shardmill/.local, start, --host, bucket, --port, "9023",
              --default-bucket, shardmill, --quiet]
    ports: ["127.0.0.1:9023:9023"]
    volumes:
      - bucket:/opt/shardmill/.local
    restart: unless-stopped

  migrate:
    <<: *airflow
    command: [airflow, db, migrate]
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *service
    command: [airflow, api-server]
    ports: ["127.0.0.1:8080:8080"]

  scheduler:
    <<: *service
    command: [airflow, scheduler, --skip-serve-logs]

  dag-processor:
    <<: *service
    command: [airflow, dag-processor]

  triggerer:
    <<: *service
    command: [airflow, triggerer, --skip-serve-logs]

volumes:
  bucket:
  postgres:
  secrets:
  state:
