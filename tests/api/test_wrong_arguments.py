"""An argument of the wrong type, or an unset shell variable, gets a message that names it."""

import pytest

import shardmill
from shardmill.errors import UsageError
from tests.support.commands import command
from tests.support.datasets import upload


@pytest.fixture
def data(tmp_path):
    return shardmill.convert(upload(tmp_path, "n\n1\n2\n"), to=tmp_path / "dataset")


def test_a_dataset_is_not_its_own_uri(data):
    for call in (shardmill.load, lambda one: shardmill.wait_for_version(one, timeout=0)):
        with pytest.raises(UsageError, match=r"uri is the path or the URI .* Pass its uri"):
            call(data)


@pytest.mark.parametrize("name", [3, None, ["best"]])
def test_a_tag_is_text(data, name):
    for call in (shardmill.tag, shardmill.untag):
        with pytest.raises(UsageError, match="A tag's name is text, not"):
            call(data.uri, name)


@pytest.mark.parametrize("name", ["convert", "plan", "inspect"])
def test_an_empty_spec_is_not_taken_for_no_spec(tmp_path, name):
    source, to = upload(tmp_path, "n\n1\n2\n"), [] if name == "inspect" else ["--to", tmp_path / "dataset"]
    assert "--spec is empty" in command(name, source, "--spec", "", *to, status=UsageError.exit_status)
    assert not (tmp_path / "dataset").exists()


def test_an_empty_destination_is_not_taken_for_the_specs(tmp_path):
    source, spec = upload(tmp_path, "n\n1\n2\n"), tmp_path / "spec.yaml"
    spec.write_text("destination: dataset")
    for name in ("convert", "plan"):
        told = command(name, source, "--spec", spec, "--to", "", status=UsageError.exit_status)
        assert "--to is empty" in told
    assert not (tmp_path / "dataset").exists()
