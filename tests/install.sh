#!/usr/bin/env bash
# Installs shardmill as users do, in clean environments outside the checkout: a wheel on Python 3.11,
# and the committed tree by its git URL on 3.12. It needs the package index, so pytest does not run it.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
uv="$checkout/.venv/bin/uv"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$uv" build --quiet --wheel --out-dir . "$checkout"
wheel=$(echo "$scratch"/shardmill-*.whl)
"$checkout/.venv/bin/python" -m zipfile --list "$wheel" >contents
grep -q shardmill/py.typed contents
grep -q licenses/LICENSE contents

check() {
  local python=$1 origin=$2
  mkdir "$scratch/$python" && cd "$scratch/$python"
  "$uv" venv --quiet --no-python-downloads --python "$python" env
  export PATH="$PWD/env/bin:$PATH" VIRTUAL_ENV="$PWD/env" AIRFLOW_HOME="$PWD/home"
  export NO_GCE_CHECK=true GCE_METADATA_HOST=127.0.0.1:9 GCE_METADATA_IP=127.0.0.1:9

  "$uv" pip install --quiet "shardmill @ $origin"
  printf 'id,x\n1,0.5\n2,1.5\n' >a.csv
  shardmill convert a.csv --to dataset
  shardmill report dataset
  python -c "
import importlib.util, shardmill
assert not any(map(importlib.util.find_spec, ('airflow', 'tensorflow')))
assert next(shardmill.load('dataset').batches())['x'].sum() == 2"

  "$uv" pip install --quiet "shardmill[airflow,tensorflow] @ $origin"
  python -c "
import shardmill
assert sum(shardmill.load('dataset').tf_dataset().get_single_element()['x']) == 2"
  shardmill init home
  touch -t 202001010000 a.csv && cp -p a.csv home/uploads/example/
  export AIRFLOW__CORE__LOAD_EXAMPLES=false
  { airflow db migrate && airflow dags reserialize && airflow dags test shardmill_example; } >log 2>&1 || { tail -50 log; exit 1; }
  shardmill verify home/datasets/example --deep
  airflow plugins --output json | grep fastapi_apps >/dev/null
  echo "Python $python, from ${origin%%:*}: passed"
}

(check 3.11 "file://$wheel")
(check 3.12 "git+file://$checkout")
