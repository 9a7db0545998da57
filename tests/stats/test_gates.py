import math
from datetime import UTC, datetime
from uuid import NAMESPACE_URL, uuid5

import numpy as np
import pytest

from shardmill.errors import SpecError
from shardmill.format.statistics import Statistics
from shardmill.schema.specs import parse_spec
from shardmill.spec.columns import Column
from shardmill.spec.gates import COLUMN_CHECKS, ROW_CHECKS
from shardmill.stats.checks import Evidence
from shardmill.stats.drift import Baseline, Tallies
from shardmill.stats.gates import check_gates, evaluate
from tests.stats.tables import statistics_of

MAY = [datetime(2024, 5, 1, tzinfo=UTC), datetime(2024, 5, 9, 12, tzinfo=UTC)]
CHECKS = ROW_CHECKS + COLUMN_CHECKS
LETTERS = str.maketrans("0123456789", "QWERTYUIOP")
IDS = [f"id-{number}" for number in range(20_000)]


def gates(*settings):
    return parse_spec(parse_spec({"gates": list(settings)}).recorded()).gates  # as a plan gives them back


def tallies(type_, values, version=None, name="x"):
    return Tallies(lambda: statistics_of(type_, values, name=name), version)


def judge(limits, type_, new, old=None, /, columns=None, **changes):
    facts = {
        "rows": len(new) + len(old or ()),
        "previous_rows": len(old or ()),
        "new": tallies(type_, new),
        "baseline": old and Baseline([tallies(type_, old)]),
    }
    columns = [Column(name="x", type=type_)] if columns is None else columns
    (result,) = evaluate(gates(limits), CHECKS, columns, Evidence(**facts | changes))
    return result


@pytest.mark.parametrize(
    ("limits", "rows", "previous", "passed", "text"),
    [
        ({"min_rows": 10}, 10, None, True, "has 10 rows; min_rows is 10"),
        ({"min_rows": 1000}, 999, None, False, "has 999 rows; min_rows is 1,000"),
        ({"max_row_change": 0.5}, 150, 100, True, "from 100 to 150, a change of 0.5;"),
        ({"max_row_change": 0.5}, 49, 100, False, "a change of 0.51; max_row_change is 0.5"),
        ({"max_row_change": 0.5}, 150_001, 100_000, False, "a change of 0.50001;"),
        ({"max_row_change": 0}, 5, None, True, "no published rows"),
    ],
)
def test_row_gates(limits, rows, previous, passed, text):
    result = judge(limits, "int64", [1], rows=rows, previous_rows=previous)
    assert (result.passed, result.blocks, result.column) == (passed, not passed, None)
    assert text in result.message


@pytest.mark.parametrize(
    ("limits", "type_", "new", "passed", "text"),
    [
        ({"max_missing": 0.25}, "int64", [1, 2, 3, None], True, "1 of 4 new rows, a share of 0.25"),
        ({"max_missing": 0.25}, "int64", [1, 2, None], False, "a share of 0.333; max_missing is 0.25"),
        ({"max_missing": 0.9}, "int64", [None], False, "a share of 1;"),
        ({"min": 0}, "int64", [0, 5], True, "least new value is 0"),
        ({"min": 0}, "float32", [-0.1, 5.0], False, "least new value is -0.1; min is 0"),
        ({"max": 0.1}, "float32", [0.1], True, "greatest new value is 0.1"),
        ({"max": 1e308}, "float32", [math.inf], False, "greatest new value is inf"),
        ({"min": 1e-300}, "float32", [0.0], False, "least new value is 0.0"),
        ({"max": 2**60}, "int64", [2**60 + 1], False, f"{2**60 + 1}; max is {2**60}"),
        ({"max": 9}, "list<float64>", [[1.0, math.inf]], False, "is inf"),
        ({"max": 9}, "float64", [math.nan], False, "1 of 1 new values are NaN"),
        ({"min": 0}, "list<float32>", [[1.0, math.nan, math.inf]], False, "1 of 3 new values are NaN"),
        ({"min": 0}, "list<float32>", [[1.0, math.inf]], True, "least new value is 1.0"),
        ({"max": 9}, "int64", [None], True, "no values"),
        ({"min": "2024-05-01"}, "timestamp", MAY, True, "min is 2024-05-01T00:00:00Z"),
        ({"max": "2024-05-09T13:00+02:00"}, "timestamp", MAY, False, "is 2024-05-09T12:00:00Z"),
        ({"allowed": ["a", 1, True]}, "string", ["a", "1", "true", None], True, "every new value"),
        ({"allowed": ["a"]}, "string", ["a", "B", "B"], False, '2 of 3 new values are not allowed ("B")'),
        (
            {"allowed": ["a"]},
            "string",
            ["a"] * 99_999 + ["b"],
            False,
            '1 of 100,000 new values are not allowed ("b")',
        ),
        ({"allowed": ["a"]}, "string", ["a", "a", *IDS], False, "too many or too long"),
        ({"allowed": ["a"]}, "string", ["a", "a", "b" * 9999], False, "too many or too long"),
        ({"allowed": [0, 1.0]}, "int64", [0, 1], True, "every new value"),
        ({"allowed": [0.1, 2]}, "float32", [0.1, 2.0, 0.3], False, "not allowed (0.3)"),
        ({"allowed": [True]}, "bool", [True, False], False, "not allowed (false)"),
        ({"allowed": ["2024-05-01"]}, "timestamp", MAY, False, "1 of 2"),
    ],
)
def test_column_gates(limits, type_, new, passed, text):
    result = judge({"column": "x", **limits}, type_, new)
    assert (result.passed, result.column, result.check) == (passed, "x", next(iter(limits)))
    assert result.message.startswith('Column "x": ')
    assert text in result.message


def test_a_warning_does_not_block():
    result = judge({"min_rows": 5, "action": "warn"}, "int64", [1])
    assert (result.passed, result.blocks) == (False, False)


def test_published_values_do_not_fail_a_good_upload():
    assert judge({"column": "x", "min": 0}, "int64", [1], [-1]).passed


def distance(type_, old, new):
    earlier = Baseline([tallies(type_, old)])
    return earlier.drift(Column(name="x", type=type_), tallies(type_, new), 1, named=True).drift.distance


def test_drift_of_categories_is_the_largest_change_in_a_share():
    assert distance("string", list("aaab") * 50, list("abbbbbbccd") * 50) == pytest.approx(0.65)
    assert distance("bool", [True, False] * 50, ([True] * 9 + [False]) * 50) == pytest.approx(0.4)
    assert distance("bool", [True, False] * 50, [True] * 9 + [False]) == 0  # as chance may have it


def test_drift_of_numbers_is_jensen_shannon():
    rng = np.random.default_rng(0)
    base = rng.normal(size=50_000)
    assert distance("float64", base, rng.normal(size=5_000)) < 0.003
    # By integration, unit normals one apart have 0.161 bits. Binning can only lose some.
    assert 0.14 < distance("float64", base, base + 1) < 0.17
    assert 0.14 < distance("float64", np.append(base, 1e30), base + 1) < 0.17
    assert distance("float64", base, base + 100) == pytest.approx(1)
    assert distance("int64", [0, 1] * 99, ([0] * 9 + [1]) * 99) == pytest.approx(0.1468, abs=1e-4)
    for other in (4, 6):
        assert distance("int64", [5] * 1000, [5] * 900 + [other] * 100) == pytest.approx(0.0519, abs=1e-4)
    assert distance("int64", [5], [5, 5]) == distance("float64", [math.inf], [math.inf]) == 0
    assert distance("int64", [2**62] * 9, [2**62 + 1]) == 1
    assert distance("int64", [-(2**63)] * 9, [1 - 2**63]) == 1
    assert distance("float64", [1.0] * 50, [math.inf] * 50) == 1


def sparse(seed, share=0.9):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(5000) < share, 0, rng.lognormal(3, 1, 5000))


@pytest.mark.parametrize("share", [0.9, 0.99])
def test_the_scale_of_rare_values_is_seen_but_not_one_outlier(share):
    old, new = sparse(0, share), sparse(1, share)
    assert min(distance("float32", old, new * factor) for factor in (100, 0.01)) > 0.5
    assert distance("float32", old, new * 0) == pytest.approx(np.cbrt(1 - share), abs=0.03)  # marked, not red
    assert distance("float32", old, new) == 0
    assert distance("float32", sparse(0), np.append(sparse(1), 1e9)) == 0


@pytest.mark.parametrize(("factor", "passed"), [(1, True), (0, True), (100, False)])
def test_uploads_without_the_rare_values_do_not_vouch_for_their_scale(factor, passed):
    months = [sparse(0, 0.96) * 0, sparse(1, 0.9995), sparse(2, 0.96) * 0, sparse(3, 0.96)]
    earlier = Baseline([tallies("float32", month, 4 - age) for age, month in enumerate(months)])
    new = sparse(4, 0.96) * factor
    assert judge({"column": "*", "max_drift": 0.1}, "float32", new, [1], baseline=earlier).passed == passed


@pytest.mark.parametrize(
    ("name", "factor", "passed"), [("order_day", 1, True), ("order_day", 100, False), ("size", 1, False)]
)
def test_a_part_of_a_date_is_left_out_while_it_could_be_one(name, factor, passed):
    old, new = np.arange(700) % 7 + 1, (np.arange(700) % 7 + 8) * factor
    earlier = Baseline([tallies("int64", old, 1, name)])
    found = earlier.drift(Column(name=name, type="int64"), tallies("int64", new, name=name), 0.1)
    assert (found is None) == passed


def test_a_counter_in_the_place_of_other_numbers_is_drift():
    assert not judge({"column": "*", "max_drift": 0.1}, "int64", range(500, 1000), [0, 1, 2] * 99).passed


@pytest.mark.parametrize("days", [1, 3])
def test_sessions_that_span_the_files_of_a_day_are_still_always_new(days):
    def sessions(day):
        return [f"s{day}-{n // 5}" for n in range(500)]

    earlier = Baseline([tallies("string", sessions(day), day) for day in range(days, 0, -1) for _ in "ab"])
    assert judge({"column": "*", "max_drift": 0.1}, "string", sessions(9), ["a"], baseline=earlier).passed


@pytest.mark.parametrize("values", [40, 30_000])
def test_text_that_is_all_new_is_seen_unless_it_always_is(values):
    numbers = np.random.default_rng(0).integers(0, values, (2, 5 * values))
    old, new = ([f"v{n}" for n in some] for some in numbers)
    assert distance("string", old, new) < 0.1
    assert distance("string", old, [value.upper() for value in new]) > 0.9
    assert distance("string", IDS[:9000], IDS[9000:]) == 0


@pytest.mark.parametrize(
    ("type_", "make"),
    [
        ("int64", lambda day: range(500 * day, 500 * day + 500)),
        ("int64", lambda day: [20240101 + day] * 500),
        ("timestamp", lambda day: [datetime(2024, 5, day + 1, tzinfo=UTC)] * 500),
    ],
)
def test_only_a_glob_leaves_out_ids_and_times(type_, make):
    old, new = list(make(0)), list(make(1))
    assert judge({"column": "*", "max_drift": 0.1}, type_, new, old).passed
    assert not judge({"column": "x", "max_drift": 0.1}, type_, new, old).passed


@pytest.mark.parametrize(("months", "passed"), [((3, 1), True), ((3, 3), False)])
def test_a_number_that_labels_each_upload_is_left_out(months, passed):
    earlier = Baseline([tallies("int64", [month] * 500, 2 - age) for age, month in enumerate(months)])
    assert (
        judge({"column": "*", "max_drift": 0.1}, "int64", [2] * 500, [1], baseline=earlier).passed == passed
    )


@pytest.mark.parametrize(("step", "passed"), [(0, False), (1500, True)])
def test_whole_numbers_that_jump_are_rising_ids_only_if_they_rose_before(step, passed):
    def numbers(start):
        return [start + n * n % 1499 for n in range(1000)]

    earlier = Baseline([tallies("int64", numbers(step * version), version) for version in (2, 1)])
    result = judge({"column": "*", "max_drift": 0.1}, "int64", numbers(4500), [1], baseline=earlier)
    assert result.passed == passed


@pytest.mark.parametrize(
    ("earlier", "new", "passed"),
    [("gb", "g", True), ("gggb", "g", True), ("gggb", "b", False), ("gggbb", "b", True), ("ab", "c", True)],
)
def test_one_bad_upload_neither_spoils_the_comparison_nor_vouches_for_the_next(earlier, new, passed):
    def words(letter):
        return [f"{letter}{n % 20}" for n in range(200)]

    uploads = [tallies("string", words(letter), version) for version, letter in enumerate(earlier, 1)]
    gate = {"column": "x", "max_drift": 0.1}
    assert judge(gate, "string", words(new), ["g"], baseline=Baseline(uploads[::-1])).passed == passed


@pytest.mark.parametrize(
    ("word", "passed"),
    [
        (lambda day, n: f"s{day}-{n // 5}", True),
        (lambda day, n: str(uuid5(NAMESPACE_URL, f"{day} {n // 50}")), True),
        (lambda day, n: f"{7919 * (n // 5 + 200 * day):08}".translate(LETTERS), True),
        (lambda day, n: f"shop {40 * day + n % 40}", False),
        (lambda day, n: f"{'uU'[day]}{n // 5}", False),
        (lambda day, n: "abcdefghij"[n % 10] + "abcdefghij"[n // 100] + "a" * day, False),
    ],
)
def test_new_ids_are_told_from_replaced_categories_on_the_second_upload(word, passed):
    old, new = ([word(day, n) for n in range(1000)] for day in (0, 1))
    earlier = Baseline([tallies("string", old, 1)])
    assert judge({"column": "*", "max_drift": 0.1}, "string", new, old, baseline=earlier).passed == passed


@pytest.mark.parametrize(
    ("days", "column", "change", "passed"),
    [
        (5, "*", 12, True),
        (6, "*", 12, True),
        (5, "x", 12, False),
        (5, "*", 5000, False),
        (4, "*", 12, False),
        (12, "*", 12, True),
        (12, "*", -12, False),
    ],
)
def test_only_the_first_weekend_may_differ_a_little(days, column, change, passed):
    def upload(day, shift):
        times = statistics_of("timestamp", [datetime(2024, 1, day + 1, 12, tzinfo=UTC)] * 1000, name="at")
        [split] = statistics_of(
            "float64", np.random.default_rng(day).normal(50 + shift, 10, 1000)
        ).splits.values()
        both = split.but(columns=split.columns | times.splits["train"].columns)
        return Tallies(lambda: Statistics(splits={"train": both}), day + 1)

    earlier = Baseline([upload(day, 12 * (day % 7 > 4)) for day in reversed(range(days))])  # from a Monday on
    gate = {"column": column, "max_drift": 0.1}
    assert judge(gate, "float64", [1], [1], new=upload(days, change), baseline=earlier).passed == passed


@pytest.mark.parametrize(
    ("new", "old", "changes", "passed", "text"),
    [
        (["a", "b"], ["a", "b"] * 9, {}, True, "is 0 (within chance)"),
        (list("aaab") * 99, list("ab") * 99, {}, False, "is 0.25 (L-infinity); max_drift is 1e-05. Usual"),
        (["a"], None, {}, True, "no published rows"),
        (["a"], [None], {}, True, "no earlier values"),
        ([None] * 20, ["a"] * 20, {}, False, "missing in 100% of the new rows, up from 0%"),
        ([None] * 95 + ["a"] * 5, ["a"] * 99, {}, False, "missing in 95% of the new rows"),
        ([None] * 30 + ["a"] * 70, ["a"] * 99, {}, True, "is 0"),
        (["a"] * 99, [None] * 95 + ["a"] * 5, {}, True, "is 0"),
        (["a"], ["a"], {"baseline": None}, False, "the published data has no statistics"),
        (["a"], ["a"], {"new": None}, False, "the uploads have no statistics"),
        (["a"], ["a"], {"new": Tallies(Statistics)}, True, "no new rows"),
        (["a"], ["a"], {"columns": [Column(name="y", type="int64")]}, False, 'no column "x"'),
    ],
)
def test_drift_gates(new, old, changes, passed, text):
    result = judge({"column": "x", "max_drift": 0.00001}, "string", new, old, **changes)
    assert result.passed == passed
    assert text in result.message


def test_a_glob_keeps_the_manifest_small():
    columns = [Column(name=f"f{n}", type="int64") for n in range(500)] + [Column(name="fs", type="string")]
    evidence = Evidence(new=tallies("int64", [1], name="f7"))
    (passed,) = evaluate(gates({"column": "f*", "min": 0}), CHECKS, columns, evidence)
    assert passed.message == 'Column "f*": min suits 500 of its 501 columns, and holds there.'
    (passed,) = evaluate(gates({"column": "f[0-9]*", "min": 0}), CHECKS, columns, evidence)
    assert passed.message == 'Column "f[0-9]*": all 500 columns meet min.'
    failed = evaluate(gates({"column": "f*", "max_missing": 0}), CHECKS, columns, evidence)
    assert [result.blocks for result in failed] == [True] * 21
    assert "480 more" in failed[-1].message


@pytest.mark.parametrize(
    ("limits", "text"),
    [
        ({}, "a gate needs one of"),
        ({"min": 1}, "min needs a column"),
        ({"column": "fare", "min_rows": 1}, "takes no column"),
        ({"column": "fare", "min": 2, "max": 1}, "min is greater than max"),
        ({"column": "fare", "max_missing": 5}, "less than or equal to 1"),
        ({"column": "fair", "min": 0}, 'no column "fair". Did you mean fare?'),
        ({"column": "city", "min": 0}, "string, which has no range"),
        ({"column": "fare", "min": "2024-01-01"}, "must be a number"),
        ({"column": "time", "max": 2024}, "must be a time"),
        ({"column": "fare", "allowed": ["cash"]}, 'cannot hold "cash"'),
        ({"column": "fare", "allowed": list(range(49))}, "at most 48 values"),
    ],
)
def test_a_gate_that_can_never_be_judged_is_a_spec_error(limits, text):
    types = {"fare": "float32", "city": "string", "time": "timestamp"}
    with pytest.raises(SpecError) as raised:
        check_gates(gates(limits), [Column(name=name, type=type_) for name, type_ in types.items()], True)
    assert text in str(raised.value)


def test_only_column_gates_need_statistics():
    columns = [Column(name="x", type="string", bound=False)]
    check_gates(gates({"min_rows": 1}), columns, False)
    check_gates(gates({"column": "x", "min": 0}), columns, True)
    with pytest.raises(SpecError, match=r"gates\.0\.min cannot be judged: it needs statistics: true"):
        check_gates(gates({"column": "x", "min": 0}), columns, False)


def test_a_dataset_of_empty_files_has_no_column_to_judge():
    evidence = Evidence(new=tallies("int64", []))
    assert evaluate(gates({"column": "x", "max": 5}), CHECKS, [], evidence) == []
