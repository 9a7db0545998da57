"""Each setting says what it affects, and digests and the checks of a changed spec follow from that."""

import pytest

from shardmill.documents.columns import ColumnSpec
from shardmill.documents.effects import Effect, settings_with
from shardmill.documents.spec import Spec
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
