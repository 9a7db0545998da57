"""The statistics of many tiny uploads are taken together."""

import numpy as np
import pytest

import shardmill
from shardmill.errors import DataError
from tests.support.datasets import convert


@pytest.mark.parametrize("layout", ["blocks", "rows"])
def test_they_describe_the_published_rows_and_no_refused_ones(tmp_path, layout):
    values = np.random.default_rng(0).integers(100, size=(12, 30))
    texts = ["n\n" + "".join(f"{n}\n" for n in own) for own in values]
    settings = {"output": {"layout": layout}, "splits": {"train": 0.5, "eval": 0.5}}
    with pytest.raises(DataError, match="is not an int64"):
        convert(tmp_path, [*texts, "n\n1000\n1\n2\nmany\n"], columns={"n": {"type": "int64"}}, **settings)
    found = shardmill.load(tmp_path / "dataset").statistics["n"]
    assert (found.count, found.min, found.max) == (values.size, values.min(), values.max())
    assert (found.mean, found.std) == pytest.approx((values.mean(), values.std()))
    assert found.commonest == dict(zip(*np.unique(values, return_counts=True), strict=True))
