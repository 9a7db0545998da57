import json
import shutil

import pytest

from shardmill.catalog import history, versions
from shardmill.errors import FormatError, UsageError
from tests.support.datasets import Converted, convert


def edit_manifest(tmp_path, change):
    convert(tmp_path, "a\n1\n")
    path = tmp_path / "dataset/versions/000001.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


def test_a_newer_format_is_refused(tmp_path):
    edit_manifest(tmp_path, lambda manifest: manifest.update(format_version=4, shards="anything"))
    with pytest.raises(FormatError, match="it has format 4, which needs a newer shardmill"):
        Converted.at(tmp_path / "dataset")


@pytest.mark.parametrize("path", ["../x", "/etc/x", "shards/../../x", "gs://other/x"])
def test_a_path_that_leaves_the_dataset_is_refused(tmp_path, path):
    edit_manifest(tmp_path, lambda manifest: manifest["shards"][0].update(path=path))
    with pytest.raises(FormatError, match="leaves the dataset"):
        Converted.at(tmp_path / "dataset")


def test_a_dataset_can_be_moved(tmp_path):
    convert(tmp_path, "a\n1\n")
    assert Converted.at(shutil.move(tmp_path / "dataset", tmp_path / "moved")).rows() == [{"a": 1}]


def test_a_tag_can_be_moved_and_cannot_pass_for_a_number(tmp_path):
    folder = convert(tmp_path, "a\n1\n").folder
    convert(tmp_path, "a\n2\n")
    for number in (1, 2):
        history.tag(folder, "prod", number)
        assert versions.resolve(folder, "prod").version == number
    for name in ("1", "latest", "a/b"):
        with pytest.raises(UsageError, match="cannot be a tag"):
            history.tag(folder, name)


def test_a_rebuild_that_brings_a_newer_rule_for_values_is_news(tmp_path):
    """The rows are an earlier release's, though this one has published a version since."""
    settings = {"columns": {"a": {"missing": ["-1"]}}}
    folder = convert(tmp_path, "a,b\n0.5,2\n", **settings).folder
    versions.amend(folder, lambda old: versions.successor(old, "gc", whole_numbers_alike=False))
    assert convert(tmp_path, "a,b\n-1.0,0\n", **settings).column("a") == [0.5, -1]
    rebuilt = convert(tmp_path, [], request={"rebuild": True}, **settings)
    assert (rebuilt.column("a"), rebuilt.manifest.changes_no_row) == ([0.5, None], False)
