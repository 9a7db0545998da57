# From the repository's root: docker build --file deploy/worker.Dockerfile --tag IMAGE .
FROM python:3.11-slim AS base
ENV PATH=/opt/shardmill/bin:$PATH
ENV NUMBA_CACHE_DIR=/opt/shardmill/kernels

FROM base AS tools
RUN pip install --no-cache-dir uv==0.13.15

FROM tools AS build
WORKDIR /build
COPY pyproject.toml requirements.txt README.md LICENSE /build/
COPY include/shardmill /build/include/shardmill
RUN python3 -m venv --without-pip /opt/shardmill
RUN uv pip install --python /opt/shardmill --compile-bytecode --link-mode copy --constraint requirements.txt ".[s3]"
RUN shardmill compile --any-cpu

FROM base
COPY --from=build /opt/shardmill /opt/shardmill
USER 65532:65532
ENTRYPOINT ["shardmill"]
