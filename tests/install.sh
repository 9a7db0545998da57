#!/usr/bin/env bash
# Installs shardmill as users do, in clean environments outside the checkout. It needs the package index, so
# pytest does not run it. Name some of the cases below, or none for all.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
uv=${UV:-$checkout/.venv/bin/uv}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# The newest Python that pyproject.toml admits.
newest=3.$(($(sed -n 's/^requires-python = .*<3\.\([0-9]*\)".*/\1/p' "$checkout/pyproject.toml") - 1))

unset PYTHONPATH PYTHONDONTWRITEBYTECODE NUMBA_CACHE_DIR
export NO_GCE_CHECK=true GCE_METADATA_HOST=127.0.0.1:9 GCE_METADATA_IP=127.0.0.1:9 TF_CPP_MIN_LOG_LEVEL=2
# pyenv's shims answer only for the version that is selected.
for folder in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin; do PATH+=":$folder"; done

environment() {
  mkdir "$1" && cd "$1"
  "$uv" venv --quiet --no-python-downloads --python "$2" env
  export PATH="$PWD/env/bin:$PATH" VIRTUAL_ENV="$PWD/env"
  "$uv" pip install --quiet pytest  # the loopback bucket is also a fixture
}

script() { PYTHONPATH="$checkout:$checkout/examples" python "$checkout/tests/$1" "${@:2}"; }

unpinned() {
  local python=$1 origin=$2
  environment "$python" "$python"

  echo "Python $python, from ${origin%%:*}: the base install"
  "$uv" pip install --quiet "shardmill @ $origin"
  printf 'id,x\n1,0.5\n2,1.5\n' >a.csv
  shardmill convert a.csv --to dataset >/dev/null
  shardmill verify dataset --deep
  shardmill report dataset
  python - <<'END'
import importlib.metadata, importlib.util, shardmill
assert {"py.typed", "LICENSE"} <= {file.name for file in importlib.metadata.files("shardmill")}
assert not any(map(importlib.util.find_spec, ("airflow", "tensorflow")))
assert next(shardmill.load("dataset").batches())["x"].sum() == 2
END

  echo "Python $python: the airflow extra"
  "$uv" pip install --quiet "shardmill[airflow] @ $origin"
  shardmill init home >/dev/null
  script installed_home.py "$PWD/home"

  echo "Python $python: the tensorflow and metadata extras"
  "$uv" pip install --quiet "shardmill[airflow,metadata,tensorflow] @ $origin"
  "$uv" pip check --quiet
  python - <<'END'
import shardmill, tensorflow_metadata
assert sum(shardmill.load("dataset").tf_dataset(shuffle=True).get_single_element()["x"]) == 2
END
}

case_wheel() { unpinned 3.11 "$wheel"; }

case_git() { unpinned "$newest" "git+file://$checkout"; }

case_lowest() {
  echo "The lowest versions that pyproject.toml admits"
  environment lowest 3.11
  "$uv" pip install --quiet --resolution lowest-direct --requirement "$checkout/pyproject.toml" --extra tensorflow
  "$uv" pip install --quiet --no-deps "shardmill @ $wheel"
  "$uv" pip check --quiet
  script installed_bucket.py
}

case_composer() {
  echo "The packages of Cloud Composer's image for Airflow 3.3.1"
  environment composer 3.11
  "$uv" pip install --quiet --compile-bytecode "shardmill[airflow] @ $wheel" apache-airflow==3.3.1 \
    apache-airflow-providers-google==22.4.0 apache-airflow-providers-cncf-kubernetes==10.14.0 \
    "google-cloud-storage<3.2"
  "$uv" pip check --quiet
  shardmill init home >/dev/null
  shardmill compile --this-cpu
  script installed_home.py "$PWD/home" --in-buckets
}

"$uv" build --quiet --wheel --out-dir . "$checkout"
wheel="file://$(echo "$scratch"/shardmill-*.whl)"
for name in ${*:-wheel git lowest composer}; do ("case_$name"); done
echo Passed.
