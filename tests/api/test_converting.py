"""`shardmill.convert` and `shardmill.approve`."""

import subprocess
import sys

import pytest

import shardmill
from shardmill.errors import DataError, GateError, SpecError, UsageError
from tests.support.commands import command
from tests.support.datasets import Converted, upload
from tests.support.docs import snippets


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbers(data):
    return sorted(int(n) for batch in data.batches() for n in batch["n"])


def test_an_argument_of_the_wrong_kind_converts_and_publishes_nothing(tmp_path):
    source = upload(tmp_path, "n\n1\n")
    data = shardmill.convert(source, to="dataset")
    for call in (
        lambda: shardmill.convert("", to="other"),
        lambda: shardmill.convert(source, to=data),
        lambda: shardmill.export("dataset", to=None),
        lambda: shardmill.rollback("dataset", None),
        lambda: shardmill.gc("dataset", keep=1, grace="1h"),
    ):
        with pytest.raises(UsageError):
            call()
    with pytest.raises(UsageError, match=r"dataset is the path or the URI .* Pass its uri"):
        shardmill.export(data, to="other")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dataset", "uploads"]
    assert len(shardmill.versions("dataset")) == 1


def test_the_examples_in_the_docs_run(capsys):
    exec("".join(snippets("reference/python.md")), {})

    printed = capsys.readouterr().out
    assert "1 convert 2 ('baseline',)" in printed
    assert "thursday.csv" in printed


def test_a_source_is_a_path_a_glob_or_several(tmp_path, place):
    files = [upload(tmp_path, f"n\n{n}\n") for n in range(4)]

    assert numbers(shardmill.convert(files[0], to=place)) == [0]
    assert numbers(shardmill.convert([files[1], str(files[2])], to=place)) == [0, 1, 2]
    assert numbers(shardmill.convert("uploads/*.csv", to=place)) == [0, 1, 2, 3]
    assert shardmill.convert("uploads", to=place).version == 3


def test_a_dict_a_file_and_the_command_give_the_same_rows(tmp_path):
    upload(tmp_path, "n,m\n1,2\n3,4\n")
    (spec := tmp_path / "uploads/spec.yaml").write_text("{source: '*.csv', destination: ../file, drop: m}")
    settings = {"source": [tmp_path / "uploads/*.csv"], "destination": tmp_path / "dict", "drop": "m"}

    shardmill.convert(spec=settings, range_size="4B")
    shardmill.convert(spec=spec)
    command("convert", "--spec", spec, "--to", "command")

    for name in ("dict", "file", "command"):
        assert sorted(Converted.at(name).rows(), key=str) == [{"n": 1}, {"n": 3}]


def test_the_commands_other_options_are_keywords_and_its_notes_are_logged(tmp_path, caplog):
    first, second = upload(tmp_path, "n\n1\n"), upload(tmp_path, "n\n2\n")
    shardmill.convert([first, second], to="data")
    shardmill.remove("data", second)

    assert numbers(shardmill.convert(second, to="data")) == [1]
    assert f"{second} was removed or rolled back" in caplog.text
    assert numbers(shardmill.convert(second, to="data", retake=True)) == [1, 2]
    first.unlink()
    with pytest.raises(DataError, match="A rebuild needs every source"):
        shardmill.convert(to="data", resplit=True)
    assert numbers(shardmill.convert(to="data", rebuild=True, drop_missing=True)) == [2]


def test_a_new_dataset_is_in_blocks_in_the_files_order_with_no_note(tmp_path, caplog):
    lines = [[f"c{n}" for n in range(30)], *([str(row)] * 30 for row in range(600))]

    data = shardmill.convert(upload(tmp_path, "\n".join(map(",".join, lines))), to="data")

    assert (data.manifest.layout, data.to_arrow()["c0"].to_pylist()) == ("blocks", list(range(600)))
    assert (data.manifest.resolved["fold_history"], "WARNING" in caplog.text) == (True, False)


def test_a_blocked_build_raises_and_can_be_approved(tmp_path, caplog):
    with pytest.raises(GateError):
        shardmill.convert(upload(tmp_path, "n\n1\n"), to="data", spec={"gates": [{"min_rows": 2}]})

    assert shardmill.approve("data").rows == 1
    assert "min_rows" in caplog.text
    with pytest.raises(UsageError, match="nothing to approve"):
        shardmill.approve("data")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"to": None}, UsageError, "with to=,"),
        ({"source": None}, UsageError, "Name a source"),
        ({"source": []}, UsageError, "list of sources is empty"),
        ({"source": 7}, UsageError, "source is a path"),
        ({"source": "spec.yaml"}, UsageError, "pass it as spec="),
        ({"source": "absent.csv"}, UsageError, "no file at absent.csv"),
        ({"source": None, "spec": {"source": "absent/*.csv"}}, UsageError, "has no version yet"),
        ({"spec": ["drop"]}, UsageError, "spec is a dict"),
        ({"spec": {"dorp": "n"}}, SpecError, "Did you mean drop"),
        ({"workers": 0}, UsageError, "workers must be a whole number of at least 1"),
        ({"range_size": "big"}, UsageError, "big is not a size"),
    ],
)
def test_a_wrong_argument_is_explained(tmp_path, arguments, error, message):
    with pytest.raises(error, match=message):
        shardmill.convert(**{"source": upload(tmp_path, "n\n1\n"), "to": "data", **arguments})


def test_workers_run_from_a_thread_of_an_unguarded_script_that_has_tensorflow(tmp_path):
    for n in range(2):
        upload(tmp_path, f"n\n{n}\n")
    (tmp_path / "job.py").write_text("""
from concurrent.futures import ThreadPoolExecutor
import tensorflow as tf
import shardmill

print("started", int(tf.constant(1) + 1))
data = ThreadPoolExecutor().submit(shardmill.convert, "uploads", to="data", workers=2).result()
print(sorted(int(n) for batch in data.tf_dataset(shuffle=True) for n in batch["n"]))
""")

    done = subprocess.run([sys.executable, "job.py"], capture_output=True, text=True)

    assert done.stdout == "started 2\n[0, 1]\n", done.stderr
    assert '"workers":2' in next(tmp_path.glob("data/builds/*/convert.json")).read_text()
