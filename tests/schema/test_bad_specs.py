"""A fault in a spec is a message with exit status 65, never a traceback."""

import pytest

from tests.support.commands import command
from tests.support.datasets import Converted, upload

HUGE = "9" * 20


def convert_by(tmp_path, spec, status=65):
    (tmp_path / "spec.yaml").write_text(spec)
    source = upload(tmp_path, "f1,f2,name,at\n1,2,a,2026-01-31\n3,4,,2026-02-28\n")
    return command("convert", source, "--to", tmp_path / "d", "--spec", tmp_path / "spec.yaml", status=status)


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        ('columns: {"f*": {scale: 0.5}, f1: {type: int64}}', '"f1": an int64 column needs a whole scale'),
        ('columns: {"n*": {offset: 1}, name: {labels: {a: 1}}}', "labels cannot be combined"),
        ("select: " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("select: &a [*a]", "not valid YAML"),
        ('columns: {name: {default: "\\ud83d"}}', "half a character"),
        ('rename: {"\\udc00": x}', "half a character"),
        ('csv: {delimiter: "\\UFFFFFFFF"}', "not valid YAML"),
        ("statistics: !!bool maybe", "not valid YAML"),
        ("csv: !!map x", "not valid YAML"),
        (f"csv: {{skip_rows: {HUGE}}}", "csv.skip_rows"),
        (f"csv: {{skip_rows: {'9' * 5000}}}", "csv.skip_rows"),
        (f"range_size: {HUGE}", "range_size"),
        (f"columns: {{f1: {{type: list<int64>, length: {HUGE}}}}}", "length"),
        (f"columns: {{f1: {{default: {HUGE}}}}}", "default"),
        ("columns: {f1: {type: float32, default: 1e300}}", "default"),
        ('source: "a\\0b"', "source"),
        ('columns: {name: {labels: "a\\0b"}}', "labels"),
    ],
    ids=lambda value: value[:40],
)
def test_it_is_explained(tmp_path, spec, told):
    assert told in convert_by(tmp_path, spec)


@pytest.mark.parametrize(
    "spec",
    [
        f"output: {{seed: {HUGE}}}\nsample: 0.5",
        f"bad_rows: {{max: {HUGE}}}",
        f"limits: {{columns: {HUGE}}}",
        f"runner: {{workers: {HUGE}}}",
        f"gates: [{{column: f1, max: {HUGE}}}, {{column: f1, allowed: [1, 3]}}]",
    ],
)
def test_a_huge_number_that_makes_sense_works(tmp_path, spec):
    assert "2 rows" in convert_by(tmp_path, spec, status=0)


@pytest.mark.parametrize("key", ["skip_rows", "skip_footer"])
def test_skipping_more_lines_than_there_are_is_said_to_leave_no_rows(tmp_path, key):
    assert "has no rows" in convert_by(tmp_path, f"csv: {{{key}: {2**63 - 1}}}", status=0)


@pytest.mark.parametrize(
    "row", ['"a,1\nb,2\n', "a," + "x" * 200_000, '"a"b,1'], ids=["open", "long", "stray"]
)
def test_a_label_table_that_cannot_be_read_is_named_with_its_line(tmp_path, row):
    (tmp_path / "table.csv").write_text(f"key,value\n{row}")
    assert "table.csv, line" in convert_by(tmp_path, "columns: {name: {labels: table.csv}}")


@pytest.mark.parametrize(("written", "value"), [(".nan", "nan"), ("-.inf", "-inf")])
def test_yamls_spelling_of_nan_and_infinity_is_a_default(tmp_path, written, value):
    convert_by(tmp_path, f"columns: {{f1: {{type: float32, default: {written}}}}}", status=0)
    assert repr(Converted.at(tmp_path / "d").manifest.columns[0].default) == value


def test_an_emoji_written_as_json_writes_it_is_that_emoji(tmp_path):
    convert_by(tmp_path, 'columns: {name: {default: "\\ud83d\\ude00"}}', status=0)
    assert Converted.at(tmp_path / "d").manifest.columns[2].default == "😀"


@pytest.mark.parametrize(
    ("spec", "hint"),
    [
        ("retires: 1", ""),
        ("csv: {sample_rate: 1}", ""),
        ("csv: {delimeter: x}", " Did you mean delimiter?"),
        ("columns: {f1: {scal: 1}}", " Did you mean scale?"),
        ("gates: [{min_row: 1}]", " Did you mean min_rows?"),
        ("runner: {kind: kubernetes, image: x, retires: 1}", " Did you mean retries?"),
    ],
)
def test_an_unknown_key_gets_suggestions_from_its_own_section_only(tmp_path, spec, hint):
    assert convert_by(tmp_path, spec).endswith(f"is not a setting.{hint}")


def test_a_changed_setting_is_shown_as_a_spec_would_have_it(tmp_path):
    spec = 'split_by: at\nsplits: {{train: {{before: "{0}"}}, eval: {{since: "{0}"}}}}'
    convert_by(tmp_path, spec.format("2026-02-01"), status=0)
    assert '{"train":{"before":"2026-02-01T00:00:00Z"}' in convert_by(tmp_path, spec.format("2026-02-02"))
