"""Each setting says what it affects, and digests and the checks of a changed spec follow from that."""

import pytest

from shardmill.format.manifest import Manifest
from shardmill.spec.columns import ColumnSpec
from shardmill.spec.effects import Effect, settings_with
from shardmill.spec.spec import Spec
from tests.support.datasets import convert


@pytest.mark.parametrize("section", [Spec, ColumnSpec])
def test_every_setting_has_one_effect(section):
    marked = [name for effect in Effect for name in settings_with(section, effect)]
    assert sorted(marked) == sorted(section.model_fields)


def test_a_manifest_gives_its_spec_with_the_values_that_were_in_force(tmp_path):
    convert(tmp_path, "a\n1\n", output={"layout": "rows", "seed": 3})
    manifest = convert(tmp_path, "a\n2\n", bad_rows={"max": 1}).manifest
    assert "output" not in manifest.spec
    assert (manifest.settings.output.layout, manifest.settings.output.seed) == ("rows", 3)
    assert manifest.settings.bad_rows.max == 1

    later = manifest.but(spec={"bad_rows": {"max": 2, "of_a_later_release": True}})
    assert later.settings.bad_rows.max == 2


def test_the_digest_of_value_settings_is_the_one_that_format_2_stored():
    spec = {
        "rename": {"a": "b"},
        "select": ["b"],
        "drop": ["c"],
        "path_columns": ["p"],
        "vectors": {"v": ["b"]},
        "sample": 0.5,
        "derive": {"d": "b + 1"},
        "zip_members": ["*.csv"],
        "lineage": True,
        "downsample": {"keep": 0.5},
        "unique": ["b"],
        "where": "b > 0",
        "csv": {"names": ["a", "c"], "delimiter": ";"},
        "output": {"seed": 3},
        "columns": {"b": {"scale": 2, "default": 0}, "c": {"default": 1}},
        "splits": {"train": 0.5, "eval": 0.5},
        "split_by": ["b"],
        "bad_rows": {"max": 1},
    }
    manifest = Manifest.model_construct(spec=spec, columns=(), resolved={})
    assert manifest.value_settings() == "eac837c672afcf31"  # as release 0.2.0 gives it
