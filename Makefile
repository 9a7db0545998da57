PYTHON ?= python3
BIN := .venv/bin
UV_VERSION := 0.13.15
# PyTorch and torchdata are only for tests, and come through pip so that a configured CPU build is preferred.
TORCH := torch==2.13.0 torchdata==0.11.0 lightning==2.6.6 accelerate==1.16.0
TOOLS := etcd kubernetes-server=1.34 kubernetes-client=1.34 docker-compose postgresql \
	minio-server seaweedfs=4.18 garage=2.2

.PHONY: setup tools demo up lint test test-cloud test-install bench docs requirements

setup: .venv/.installed
	@$(BIN)/python -m compileall -q include
	@$(BIN)/shardmill compile --this-cpu

.venv/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==$(UV_VERSION)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	touch $@

# What only tests need. Without micromamba, the tests that need its programs are skipped.
tools: setup
	@$(BIN)/pip install --quiet $(TORCH)
	@! command -v micromamba >/dev/null || grep -qsxF "$(TOOLS)" .tools/.installed || { \
		micromamba $(if $(wildcard .tools/conda-meta),install,create) --quiet --yes --prefix "$(CURDIR)/.tools" \
			--channel conda-forge $(TOOLS) && echo "$(TOOLS)" > .tools/.installed; }

demo: setup
	@$(BIN)/python examples/demo.py $(if $(CSV),--csv "$$CSV")

up: setup
	@$(BIN)/python examples/demo.py --up $(if $(PORT),--port "$$PORT")

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint tools
	$(BIN)/pytest --numprocesses 2

test-cloud: tools
	$(BIN)/pytest --numprocesses 2 -m cloud

test-install: setup
	tests/install.sh

bench: setup
	$(BIN)/python -m benchmarks

docs: setup
	$(BIN)/python docs/generate.py

requirements: .venv/.installed
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.txt
