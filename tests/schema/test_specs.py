import json

import jsonschema
import pytest
import yaml

from shardmill.errors import SpecError
from shardmill.schema.specs import load_spec, parse_spec
from tests.support.docs import snippets
from tests.support.machine import ROOT


def load(tmp_path, text):
    (tmp_path / "spec.yaml").write_text(text)
    return load_spec(tmp_path / "spec.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("splitz: {}", r"splitz is not a setting. Did you mean splits\?"),
        ("csv: {delimeter: ';'}", r"csv.delimeter is not a setting. Did you mean delimiter\?"),
        ("delimiter: ';'", r"It belongs under csv"),
        ("runner: {kind: kubernetes, image: x, namspace: y}", r"runner.namspace .* Did you mean namespace\?"),
        ("columns: {a: {type: integer}}", r"columns.a.type: Input should be 'int32'.*found 'integer'"),
        ("columns: {a: {type: int64, scale: 0.5}}", r"needs a whole scale"),
        ("columns: {a: {format: '%Y %Y'}}", r"columns.a.format: repeats a directive"),
        ("csv: {encoding: idna}", r"not an encoding"),
        ("csv: {delimiter: '123456789'}", r"csv.delimiter: must be whitespace, or up to 8 bytes"),
        ("csv: {encoding: klingon}", r"not an encoding"),
        ("csv: {delimiter: '\"'}", r"must differ"),
        ("splits: {train: 0.8, eval: 0.1}", r"add up to 0.9, not 1"),
        ("splits: {../x: 1.0}", r"splits"),
        ("splits: {a: [x], b: [y]}", r"need exactly one column in split_by"),
        ("splits: {a: {before: 2026-02-01}, b: {since: 2026-01-01}}\nsplit_by: t", r"overlap"),
        ("output: {shard_size: lots}", r"output.shard_size"),
        ("mode: append\nmode: replace", r"mode appears twice at line 2"),
        ("csv: {", r"not valid YAML"),
        ("- a list", r"write it as {SETTING: VALUE}. Its settings are source, destination"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(SpecError, match=message):
        load(tmp_path, text)


def test_what_was_typed_stays_text(tmp_path):
    spec = load(
        tmp_path,
        "columns: {007: {labels: {NO: Norway, 01: on, true: yes}}}\ncsv: {missing: [NULL, -999, 00, -9.00]}",
    )
    assert spec.columns["007"].labels == {"NO": "Norway", "01": "on", "true": "yes"}
    assert spec.csv.missing == ("NULL", "-999", "00", "-9.00")


def test_a_number_is_read_however_it_is_spelled(tmp_path):
    spec = load(
        tmp_path,
        "splits: {a: 0.90, b: .1}\nsample: 2e-3\ncolumns: {x: {scale: 0.50}}\n"
        "gates: [{column: x, min: 1.50}]",
    )
    assert (spec.splits, spec.sample, spec.columns["x"].scale, spec.gates[0].min) == (
        {"a": 0.9, "b": 0.1},
        0.002,
        0.5,
        1.5,
    )


def test_relative_paths_start_at_the_spec_and_a_recorded_spec_reads_back_the_same(tmp_path):
    spec = load(tmp_path, "source: in/*.csv\ndestination: out\ncsv: {quote: none}\noutput: {shard_size: 8MB}")
    assert (spec.source, spec.destination) == ((f"{tmp_path}/in/*.csv",), f"{tmp_path}/out")
    assert parse_spec(spec.recorded()) == spec


def test_the_published_schema_accepts_the_documented_specs():
    schema = json.loads((ROOT / "docs/spec.schema.json").read_text())
    documented = [
        text
        for page in ("reference/spec.md", "tutorial.md", "reference/reading-csv.md")
        for text in snippets(page, "yaml")
    ]
    assert len(documented) > 5
    for text in documented:
        settings = json.loads(json.dumps(yaml.safe_load(text), default=str))
        jsonschema.validate(settings, schema)
        parse_spec(settings)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"splitz": {}}, schema)
