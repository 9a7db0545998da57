import numpy as np
import pytest

from shardmill.spec.columns import Column
from shardmill.stats.summary import Summaries
from shardmill.web.columns import column_line
from tests.stats.tables import statistics_of


def line_of(type_, values):
    column = Column(name="x", type=type_)
    return column_line(column, Summaries(statistics_of(type_, values), [column], ["train"]), None)


@pytest.mark.parametrize(
    ("type_", "values", "figures"),
    [
        ("float32", [41.8781, 41.8785], ["41.8781", "41.8783", "41.8785"]),
        ("float32", [1234.56], ["1234.56"] * 3),
        ("float64", [0.123456, 99_999.97], ["0.123456", "50,000", "99,999.97"]),
        ("float32", [0.5, 999.96], ["0.5", "500.2", "999.96"]),
        ("float64", [1 / 3, 2.0], ["≈0.3333", "1.167", "2"]),
        ("int64", [2023, 2024], ["2023", "2023.5", "2024"]),
        ("bool", [True, False], ["false", "0.5", "true"]),
    ],
)
def test_rounding_does_not_hide_the_spread(type_, values, figures):
    assert line_of(type_, values).figures[:3] == figures


@pytest.mark.parametrize("least", [0, 2**62, -(2**63), 2**63 - 51])
def test_bars_of_integers_hold_what_their_labels_say(least):
    values = [least + step for step in np.random.default_rng(0).integers(0, 50, 500).tolist()]
    bins = line_of("int64", values).bins
    assert len(bins) == 17
    for bar in bins:
        low, high = (int(end.replace(",", "")) for end in bar.label.split(" to "))
        assert least <= low < high < least + 50
        assert bar.share == pytest.approx(np.mean([low <= value <= high for value in values]))


def test_estimated_bars_keep_close_to_numpys():
    values = np.random.default_rng(1).beta(2, 3, 50_000)
    shares = [bar.share for bar in line_of("float64", values).bins]
    assert shares == pytest.approx(np.histogram(values, 24)[0] / len(values), abs=0.02)


def test_integer_codes_get_their_commonest_values_and_measures_do_not():
    codes = line_of("int64", [404] * 3 + [200] * 7)
    assert [(bar.label, bar.share) for bar in codes.categories] == [("200", 0.7), ("404", 0.3)]
    assert line_of("int64", list(range(100)) * 2).categories == []
