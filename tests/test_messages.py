"""Users' text cannot steer a terminal, wherever an error or a note that holds it is shown."""

import json
import pickle
import shlex
import traceback
import unicodedata

import pytest

from shardmill.errors import DataError
from shardmill.messages import short_names
from shardmill.remedies import REBUILD, Remedy, with_remedies
from tests.support.commands import command
from tests.support.datasets import convert, shardmill, upload

HOSTILE = "\x1b[2J\x9b\r\u2028\u202e\u2066\udcff"
SPELLED = r"\u001b[2J\u009b\u000d\u2028\u202e\u2066\udcff"


def test_an_error_is_safe_in_a_traceback_and_keeps_its_line_breaks():
    error = pickle.loads(pickle.dumps(DataError(f"é{HOSTILE}.csv:\nsecond line")))

    assert traceback.format_exception(error)[-1].endswith(f"DataError: é{SPELLED}.csv:\nsecond line\n")
    assert str(DataError(str(error))) == str(error)


@pytest.mark.parametrize(
    ("front_end", "how"),
    [
        ("cli", "convert with --rebuild"),
        ("python", "convert with rebuild=True"),
        ("airflow", "trigger with Rebuild ticked"),
    ],
)
def test_a_front_end_words_the_remedy_and_leaves_quoted_text_alone(front_end, how):
    message = 'add --retake {dataset}.csv: "Convert with --rebuild" is no number. Rebuild the dataset.'
    error = pickle.loads(pickle.dumps(DataError(message, REBUILD)))

    assert (str(error), error.worded(front_end)) == (message, f"{message}\nTo rebuild: {how}")


def test_a_traceback_shows_the_call_that_is_the_remedy():
    error = DataError("Remove it.", Remedy("remove", "my data", ("it's.csv",)))

    assert (
        traceback.format_exception(error)[-1] == """To remove: shardmill.remove('my data', ["it's.csv"])\n"""
    )
    assert shlex.split(error.worded("cli"))[-4:] == ["shardmill", "remove", "my data", "it's.csv"]


def test_a_refusal_keeps_its_remedy_for_another_front_end(tmp_path):
    dataset = convert(tmp_path, "n\n1\n2\n")
    with pytest.raises(DataError, match="rebuild=True"):
        convert(tmp_path, "n\n3\nx\n")

    assert "To rebuild: convert with --rebuild" in command("show", dataset.uri)


def test_a_remedy_of_a_later_release_is_left_out():
    assert with_remedies("It failed.", [Remedy("unheard of")], "cli") == "It failed."


def test_no_control_character_of_unicode_gets_through():
    overrides = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    controls = [
        character
        for character in map(chr, range(0x10000))
        if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(character) in overrides
    ]

    assert set(str(DataError("".join(controls)))) & set(controls) == {"\n"}


def test_a_refused_files_name_is_escaped(tmp_path):
    source = upload(tmp_path, "a,b\n1,2\n3,4\n5\n", "\x1b[2J\u202e.csv")

    shown = shardmill("convert", source, "--to", tmp_path / "d", status=65).stderr

    assert r"\u001b[2J\u202e.csv" in shown
    assert not {"\x1b", "\u202e"} & set(shown)


@pytest.mark.parametrize("command", ["cat", "stats --json"])
def test_json_is_safe_and_means_the_same(tmp_path, command):
    name = "a\x9b\u202eb"
    dataset = convert(tmp_path, f"{name},n\nx,1\ny,2\n", csv={"header": True})

    shown = shardmill(*command.split(), dataset.uri).stdout

    assert not {"\x9b", "\u202e"} & set(shown)
    assert name in (json.loads(shown.splitlines()[0]) if command == "cat" else json.loads(shown)["columns"])


def test_files_are_named_by_as_little_as_tells_them_apart():
    uris = ["/in/day=1/part.csv", "/in/a/x.csv", "/in/b/x.csv", "/x.csv", "gs://in/y.csv"]
    names = short_names(uris)
    assert [names[uri] for uri in uris] == ["day=1/part.csv", "a/x.csv", "b/x.csv", "/x.csv", "y.csv"]
