"""The commands as a user runs them. Most run in this process, which saves loading the kernels each time."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from shardmill.cli import main
from tests.support.builds import numbers, planned
from tests.support.datasets import Converted, shardmill, upload
from tests.support.docs import shell
from tests.support.machine import program, wait_for


@pytest.fixture
def run(capfd, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["shardmill", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capfd.readouterr()
        assert ended.value.code == status, printed
        return printed.err if status else printed.out

    return command


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_convert_then_cat_then_nothing_new(run, tmp_path):
    upload(tmp_path, 'id;at;x;note\n1;2026-01-31 09:30;0,1;"é\u2028\x1b"\n2;;;\n', "a.csv")
    (tmp_path / "spec.yaml").write_text("output: {shuffle: false}")
    summary = run("convert", "uploads/a.csv", "--to", "d", "--spec", "spec.yaml", "--range-size", "1")
    assert "Published version 1" in summary
    assert 'delimiter: ";"' in summary
    assert lines(run("cat", "d")) == [
        {"id": 1, "at": "2026-01-31T09:30:00Z", "x": 0.1, "note": "é\u2028\x1b"},
        {"id": 2, "at": None, "x": None, "note": None},
    ]
    assert "Nothing new to convert" in run("convert", "uploads/a.csv", "--to", "d")
    latest = json.loads((tmp_path / "d/latest.json").read_text())
    assert [latest[key] for key in ("format_version", "version", "rows", "rejected_rows")] == [3, 1, 2, 0]


def test_without_a_spec_the_published_one_is_kept(run, tmp_path):
    (tmp_path / "spec.yaml").write_text("select: [n]\nbad_rows: {max: 1}")
    run("convert", upload(tmp_path, numbers(0, 2)), "--to", "d", "--spec", "spec.yaml")
    source = upload(tmp_path, numbers(2, 3) + "short\n")
    run("convert", source, "--to", "d")
    assert sorted(lines(run("cat", "d")), key=str) == [{"n": 0}, {"n": 1}, {"n": 2}]
    assert lines(run("rejects", "d")) == [
        {
            "source": str(source),
            "offset": 14,
            "line": 3,
            "reason": "too few cells (1, not 2)",
            "text": "short",
        }
    ]


def test_history_from_the_command_line(run, tmp_path):
    for n in (0, 2):
        run("convert", upload(tmp_path, numbers(n, n + 2)), "--to", "d")
    run("tag", "d", "good", 1)
    assert "+ source" in run("diff", "d", "good")
    assert "2 rows" in run("rollback", "d", "good")
    assert "--retake" in run("convert", "uploads", "--to", "d")
    run("convert", "uploads", "--to", "d", "--retake")
    assert "1 shard" in run("compact", "d")
    assert "2 rows" in run("remove", "d", "uploads/0000.csv")
    assert "Would expire 4 versions" in run("gc", "d", "--keep", 1, "--grace", 0, "--dry-run")
    run("gc", "d", "--keep", 1, "--grace", 0)
    listed = [
        (one["version"], one["operation"], one["tags"]) for one in lines(run("versions", "d", "--json"))
    ]
    assert listed == [(7, "gc", []), (6, "remove", []), (1, "convert", ["good"])]
    assert len(lines(run("cat", "d", "--version", "good"))) == 2
    assert "0001.csv" in run("show", "d")
    assert "is whole" in run("verify", "d", "--deep")
    shard = Converted.at("d").manifest.shards[0].path
    (tmp_path / "d" / shard).unlink()
    assert shard in run("verify", "d", status=65)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("convert nothing.csv --to d", 2, "There is no file at nothing.csv"),
        ("convert a.csv", 2, "--to"),
        ("convert --to d", 2, "Name a source"),
        ("convert a.csv --to d --range-size 0", 2, "not a size"),
        ("convert a.csv --to d --spec none.yaml", 2, "There is no spec"),
        ("convert az://b/a.csv --to d", 2, "neither a local path nor a gs://"),
        ("convert a.csv --to d --spec typo.yaml", 65, "Did you mean select?"),
        (
            "convert a.csv --to d --spec int.yaml",
            65,
            'a.csv, byte 4 (line 2): column "v": "value 0" is not an int64',
        ),
        ("convert a.csv --to a.csv", 2, "a.csv is a file"),
        ("convert int.yaml --to d", 2, "pass it as --spec"),
        ("convert a.csv --to d --spec twice.yaml", 65, "drop appears twice at line 2"),
        ("convert a.csv --to d --spec flat.yaml", 65, "Its settings are max, max_fraction (found 10)"),
        ("inspect", 2, "Name a source"),
        ("cat d", 2, "is not a dataset"),
        ("worker d/builds/x/convert.json --index 0", 2, "There is no plan"),
    ],
)
def test_a_mistake_gets_a_message_and_its_exit_status(run, tmp_path, arguments, status, message):
    (tmp_path / "a.csv").write_text(numbers(0, 2))
    (tmp_path / "typo.yaml").write_text("selct: [n]")
    (tmp_path / "twice.yaml").write_text("drop: [n]\ndrop: [v]")
    (tmp_path / "flat.yaml").write_text("bad_rows: 10")
    (tmp_path / "int.yaml").write_text("columns: {v: {type: int64}}")
    assert message in run(*arguments.split(), status=status)


def test_inspect_writes_a_spec_that_converts_the_file_the_same_way(run, tmp_path):
    source = upload(tmp_path, 'Title\n[red]a: b;when;"x\n#y"\n1,5;01/02/2026;7\n2,5;03/04/2026;8\n')
    shown = run("inspect", source, "--write", "spec.yaml")
    assert all(
        text in shown for text in ("[red]a: b", "float32", "1.5", "skipped the title", "its month first")
    )
    assert not list(tmp_path.glob("**/latest.json"))
    run("convert", "--spec", "spec.yaml", "--to", "by_spec")
    run("convert", source, "--to", "plain")
    assert run("cat", "by_spec") == run("cat", "plain")
    assert "already exists" in run("inspect", source, "--write", "spec.yaml", status=2)


def test_inspect_looks_at_the_specs_source_and_foretells_its_bad_rows(run, tmp_path):
    upload(tmp_path, numbers(0, 9) + "odd\n")
    (tmp_path / "spec.yaml").write_text("source: uploads\nbad_rows: {max: 1}")
    assert "converting would set aside: 1." in run("inspect", "--spec", "spec.yaml")


def test_plan_forecasts_the_build_and_writes_nothing(run, tmp_path):
    source = upload(tmp_path, numbers(10_000, 30_000))
    (tmp_path / "spec.yaml").write_text("output: {layout: rows, shard_size: 200KB}")
    forecast = run("plan", source, "--spec", "spec.yaml", "--to", "d")
    assert not (tmp_path / "d").exists()
    run("convert", source, "--spec", "spec.yaml", "--to", "d")
    manifest = Converted.at("d").manifest
    assert f"Ranges    {manifest.sources[0].ranges}\nUnits     {len(manifest.shards)}\n" in forecast
    assert "Rows      about 20,000" in forecast
    assert f"about {sum(shard.bytes for shard in manifest.shards) / 1e6:.1f} MB" in forecast


@pytest.mark.parametrize("variable", ["JOB_COMPLETION_INDEX", "CLOUD_RUN_TASK_INDEX"])
def test_a_worker_takes_its_index_from_the_platform(run, tmp_path, monkeypatch, variable):
    build = planned(upload(tmp_path, numbers(0, 90)), "d", {"workers": 2}, output={"shard_size": 999})
    monkeypatch.setenv(variable, "1")
    run("worker", build.round_uri("convert"))
    assert list(build.folder.list(build.path("convert/progress/"))) == [
        build.worker_path("convert", "progress", 1)
    ]


def test_a_worker_refuses_a_plan_of_another_protocol(run, tmp_path):
    build = planned(upload(tmp_path, numbers(0, 9)), "d")
    build.folder.store.put(build.round_uri("convert"), b'{"protocol": 99}')
    assert "has protocol 99" in run("worker", build.round_uri("convert"), "--index", 0, status=65)


def test_a_worker_stops_on_sigterm_and_the_next_one_goes_on_without_tensorflow_or_airflow(tmp_path):
    build = planned(upload(tmp_path, numbers(0, 20_000)), tmp_path / "d", output={"shard_size": 3000})
    arguments = ["worker", build.round_uri("convert"), "--index", "0"]
    with subprocess.Popen([program("shardmill"), *arguments], stderr=subprocess.PIPE, text=True) as worker:
        wait_for(lambda: build.folder.list("receipts/"), "a receipt", every=0.005)
        worker.terminate()
        assert ("Finished work is kept" in worker.stderr.read(), worker.wait()) == (True, 143)
    finished = build.folder.list("receipts/")
    assert len(finished) < build.round("convert").units
    imports = shardmill(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert finished.items() < build.folder.list("receipts/").items()
    assert not {"tensorflow", "airflow", "pandas"} & set(imports.split())


def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = pty.openpty()
    command = [program("shardmill"), "convert", upload(tmp_path, numbers(0, 9)), "--to", tmp_path / "d"]
    subprocess.run(command, stderr=terminal, check=True, env=os.environ | {"TERM": "xterm"})
    shown = os.read(screen, 10**5).decode()
    assert "Converting" in shown
    assert "-:--:--" in shown


def test_help_loads_no_heavy_library():
    done = shardmill("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "typer" in done.stderr.split()
    assert not {"numpy", "numba", "pyarrow", "pydantic"} & set(done.stderr.split())


def test_help_lists_each_command_with_a_whole_sentence():
    listed = " ".join(shardmill("--help").stdout.partition("Commands:")[2].split())
    assert "publish them as the dataset's next version" in listed
    assert "..." not in listed


def test_bash_completes_commands_and_options():
    completed = shell(
        """
        source <(_SHARDMILL_COMPLETE=source_bash shardmill)
        tab() { COMP_WORDS=(shardmill "$@") COMP_CWORD=$#; _shardmill_completion shardmill; echo $COMPREPLY; }
        tab roll
        tab convert --reb
        """
    )
    assert completed.split() == ["rollback", "--rebuild"]
    assert "--install-completion" in shardmill("--help").stdout
