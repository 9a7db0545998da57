import pytest

from benchmarks import inputs, scale

pytestmark = pytest.mark.cloud


def test_a_build_of_many_workers_is_proven_and_published_without_reading_the_source(tmp_path):
    inputs.make("wide", tmp_path, megabytes=1).rename(tmp_path / "wide-200.csv")  # quicker to make
    figures = scale.run(tmp_path, terabytes=0.025)
    assert figures["workers"] == 24
    assert figures["shards"] == figures["units"] > 100
    assert figures["source_mb_read_by_plan"] < 10
    assert figures["requests_after_workers"] < 7 * figures["workers"]
