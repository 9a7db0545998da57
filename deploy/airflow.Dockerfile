# Airflow with shardmill, at the versions in requirements.txt. docker-compose.yaml builds and runs it.
FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 NUMBA_CACHE_DIR=/opt/shardmill/numba
WORKDIR /opt/shardmill
COPY pyproject.toml requirements.txt README.md LICENSE build/
COPY include/shardmill build/include/shardmill
# TensorFlow is only for the example training DAG, and the emulator only for the `bucket` service.
RUN pip install uv==0.13.15 \
    && uv pip install --system --no-cache --compile-bytecode --constraint build/requirements.txt \
        "./build[airflow,s3,tensorflow]" apache-airflow-providers-amazon apache-airflow-providers-postgres \
        gcp-storage-emulator \
    && rm -r build

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 50000 --create-home airflow \
    && mkdir -p .local/airflow .local/demo/uploads secrets numba \
    && chown -R airflow .local secrets numba
USER 50000
RUN shardmill compile --any-cpu
