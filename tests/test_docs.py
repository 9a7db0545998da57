import json
import pkgutil
import re
import struct
from pathlib import Path

import typer
import yaml

from benchmarks import click_logs
from docs import generate
from shardmill.cli import app
from tests.support.datasets import Converted, convert
from tests.support.docs import follow, shell, snippets
from tests.support.machine import ROOT


def test_the_readme_trains_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    Path("trips.yaml").write_text(*snippets("../README.md", "yaml"))
    assert "20,000 rows" in shell(*snippets("../README.md", "sh"))
    exec(*snippets("../README.md"), names := {})
    errors = names["predictions"]["prediction"].to_numpy() - names["data"].to_arrow("eval")["tip"].to_numpy()
    assert (errors**2).mean() < 0.5  # the variance of the tips is about 1.7


def test_the_tutorial_does_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    printed = follow("tutorial.md")["printed"]
    assert all(
        text in printed for text in ("converting would stop", '"line": 7', "exit status 65", "--retake")
    )
    assert "1,630" in printed.replace("1630", "1,630")
    rows = sorted(Converted.at(tmp_path / "datasets/trips").rows(), key=lambda row: row["day"])
    assert rows[-1] == {
        "day": "2026-03-02T00:00:00Z",
        "postcode": "04109",
        "km": 3.9,
        "fare": 14.5,
        "payment": "cash",
    }
    assert "Trained on 5 rows of version 4." in capsys.readouterr().out


def test_the_page_on_features_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clicks, trips, films, shared = map(yaml.safe_load, snippets("reference/features.md", "yaml"))
    click_logs.write(tmp_path / "logs", 1, 500)
    dataset, names = convert(tmp_path, tmp_path / "logs", destination="datasets/clicks", **clicks), {}
    for code in (*snippets("reference/features.md"), snippets("internals/format.md")[0]):
        exec(code, names)
    assert names["vocabulary"](dataset.uri, json.loads(dataset.manifest.dump()), "C1") == list(
        names["values"]
    )
    text = "fare,km,city,pickup\n900.5,12.5,Oslo,2026-01-02 07:30:00\n"
    (row,) = convert(tmp_path / "trips", text, **trips).rows()
    assert [row[name] for name in ("fare", "hour", "band")] == [500, 7, 2]
    assert convert(tmp_path / "films", "n,genres\n1,Drama|War\n", **films).column("genres") == [[2, 3]]
    rows = convert(tmp_path / "shared", "movie,watched\nUp,Big|Up\n", **shared).rows()
    assert rows == [{"movie": 2, "watched": [1, 2]}]


def test_keys_are_hashed_as_the_format_says(tmp_path):
    exec(next(code for code in snippets("internals/format.md") if "def key_hash" in code), names := {})
    columns = {"d": {"type": "list<float64>"}, "e": {"separator": "|"}}
    text = 'a,b,c,d,e\n-7,0.1,eight ch,"[1,-0.0]",é|more than eight\n'
    dataset = convert(tmp_path, text, unique=["*"], columns=columns)
    (file,) = Path(dataset.uri).glob("keys/*.keys")
    expected = names["key_hash"]([-7, 0.1, "eight ch", [1.0, 0.0], ["é", "more than eight"]])
    assert struct.unpack("<3Q", file.read_bytes()) == (*expected, 10)


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")):
        for file, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text())
        ):
            target = page.parent / file if file else page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor and target.exists() else []
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_worked_example_has_the_spans_that_its_table_shows(tmp_path):
    page = (ROOT / "docs/internals/architecture.md").read_text()
    settings = yaml.safe_load(*snippets("internals/architecture.md", "yaml"))
    dataset = convert(tmp_path, snippets("internals/architecture.md", "csv"), **settings)
    outputs = [json.loads(path.read_text())["output"] for path in Path(dataset.uri, "receipts").iterdir()]
    spans = sorted((span[0], span[1], span[4], one["unit"]) for one in outputs for span in one["spans"])
    shown = re.findall(r"(?m)^\| \d \| \S+ \| (\d+)\D(\d+) \| (\d) \| (\d) \|$", page)
    assert spans == [tuple(map(int, row)) for row in shown]
    assert [shard.rows for shard in dataset.manifest.shards] == [5, 3]


def test_every_source_file_that_the_internals_name_exists():
    named = re.findall(r"`([\w/]+\.py)`", "".join(p.read_text() for p in ROOT.glob("docs/internals/*")))
    assert len(named) > 20
    assert [
        n for n in named if not (ROOT / n).exists() and not (ROOT / "include/shardmill" / n).exists()
    ] == []


def test_every_python_name_command_and_flag_in_the_user_docs_exists():
    pages = {ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/reference/*.md")}
    text = "".join(page.read_text() for page in pages)
    names = set(re.findall(r"(?<![\w./-])(shardmill(?:\.\w+)+)[(`]", text))
    for module, imported in re.findall(r"(?m)^from (shardmill[\w.]*) import (.+)", text):
        names |= {f"{module}.{name}" for name in imported.split(", ")}
    names |= {f"shardmill.Dataset.{name}" for name in re.findall(r"(?<![\w.])data\.(\w+)\(", text)}
    assert len(names) > 30
    for name in names - {"shardmill.doctor"}:  # the id of a DAG
        pkgutil.resolve_name(name)

    commands = typer.main.get_command(app).commands
    calls = re.findall(r"(?m)(?:^|`)shardmill ([a-z][a-z-]*)([^`#|\n]*)", _code_in(text))
    assert len(calls) > 30
    for name, arguments in calls:
        flags = {flag for one in commands[name].params for flag in (*one.opts, *one.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", arguments)) <= {*flags, "--help"}, name


def _code_in(text):
    return "\n".join(re.findall(r"(?s)```(?:sh|bash)\n.*?```|`shardmill [^`]*`", text))


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = {str(page.relative_to(ROOT / "docs")) for page in (ROOT / "docs").rglob("*.md")}
    assert pages - set(re.findall(r"\]\(([^)#]+)", index)) == {"README.md"}


def test_the_reference_pages_follow_the_code():
    for path, text in generate.pages().items():
        assert path.read_text() == text, "run: make docs"


def test_the_reference_names_every_key_of_the_spec():
    schema = json.loads((ROOT / "docs/spec.schema.json").read_text())
    keys = {key for model in (schema, *schema["$defs"].values()) for key in model.get("properties", ())}
    reference = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    assert len(keys) > 80
    assert [key for key in keys if not re.search(rf"[`.{{]{key}[`:]", reference)] == []
