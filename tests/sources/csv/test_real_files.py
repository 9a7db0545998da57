"""Third-party files, each with the result that its makers intend. Small inputs elsewhere cover each fault."""

import json
from collections import Counter

import pytest

from shardmill.errors import DataError
from tests.support.datasets import convert, in_order
from tests.support.machine import real_data

BIKES = {"csv": {"encoding": "latin-1", "pad_short_rows": True}}
REAL = {
    "adult.data": ({"csv": {"missing": ["?"]}}, 32561, 15, "column_2", "string", {"State-gov", None}),
    "winequality-red.csv": ({}, 1599, 12, "total sulfur dioxide", "float32", {77.5}),
    "beijing_pm25_late_float.csv": ({}, 43824, 13, "pm2.5", "int64", {None, 129}),
    "airquality_decimal_comma.csv": ({}, 9357, 15, "column_1", "timestamp", {"2004-03-10T00:00:00Z"}),
    "banking77_quoted_newlines.csv": ({}, 3080, 2, "category", "string", {"card_arrival"}),
    "imdb_labelled.tsv": ({}, 1000, 2, "column_2", "int64", {0, 1}),
    "airports_backslash.csv": ({}, 7184, 14, "column_5", "string", {"GKA", None}),
    "oecd_bom.csv": ({}, 3292, 17, "LOCATION", "string", {"AUS"}),
    "worldbank_population.csv": ({}, 264, 62, "1960", "int64", {54211}),
    "zipcodes.csv": ({}, 42049, 6, "zip_code", "string", {"00501"}),
    "country_codes.csv": ({}, 249, 56, "ISO3166-1-Alpha-2", "string", {"NA"}),
    "bechdel_na.csv": ({}, 1794, 15, "domgross", "int64", {None, 25682380}),
    "medicare_late_thousands.csv": ({}, 1971, 14, "Total Discharges", "int64", {1007}),
    "bikes_latin1.csv": (BIKES, 310, 10, "Côte-Sainte-Catherine", "int64", {1170}),
    "plotly_list_cells.csv": (
        {"columns": {"z": {"type": "list<float32>", "length": 15}}},
        15,
        4,
        "x",
        "float32",
        {-1.0},
    ),
}


@pytest.mark.parametrize("name", REAL)
def test_a_real_file_gives_its_rows_however_it_is_cut(tmp_path, name):
    settings, rows, columns, column, type_, some_values = REAL[name]
    whole = in_order(tmp_path / "whole", real_data() / "real" / name, **settings)
    assert (whole.manifest.rows, len(whole.types), whole.types[column]) == (rows, columns, type_)
    assert some_values <= set(whole.column(column))
    assert (
        in_order(tmp_path / "cut", real_data() / "real" / name, range_size=5000, **settings).rows()
        == whole.rows()
    )


def test_the_csv_spectrum_gives_its_json(tmp_path):
    files = sorted((real_data() / "spectrum").glob("*.csv"))
    assert files
    for file in files:
        expected = [
            {k: v or None for k, v in row.items()}
            for row in json.loads(file.with_suffix(".json").read_text())
        ]
        assert (
            in_order(tmp_path / file.stem, file, columns={"*": {"type": "string"}}, range_size=1).rows()
            == expected
        )


def test_the_tricky_files_give_the_same_rows_at_every_range_size(tmp_path):
    counts = {}
    for file in sorted((real_data() / "tricky").glob("*.csv")):
        results = [
            in_order(tmp_path / f"{file.stem}{size}", file, range_size=size, bad_rows={"max": 2}).rows()
            for size in (1, 2, 9, 4096)
        ]
        assert all(result == results[0] for result in results), file.name
        counts[file.stem] = len(results[0])
    expected = {
        "quoted_review": 2,
        "newline_looks_like_row": 2,
        "inch_mark": 5,
        "long_last_row": 31,
        "quoted_crlf": 4,
    }
    assert (
        counts.items() >= {**expected, "bad_line_neighbours": 3, "late_float": 121, "header_only": 0}.items()
    )


def test_latin_1_is_never_guessed(tmp_path):
    with pytest.raises(DataError, match=r"csv\.encoding"):
        convert(tmp_path, real_data() / "real/bikes_latin1.csv")


def test_the_taxi_trips_are_exactly_the_examples_that_tfx_makes(tmp_path):
    import tensorflow as tf

    def examples(paths, compression=""):
        found = Counter()
        for record in tf.data.TFRecordDataset(list(map(str, paths)), compression).as_numpy_iterator():
            features = tf.train.Example.FromString(record).features.feature
            found[
                frozenset(
                    (name, f.SerializeToString()) for name, f in features.items() if f.WhichOneof("kind")
                )
            ] += 1
        return found

    dataset = convert(
        tmp_path,
        real_data() / "taxi/data.csv",
        range_size="64KiB",
        output={"layout": "rows", "shard_size": "1MiB"},
    )
    ours = examples(dataset.folder / shard.path for shard in dataset.manifest.shards)
    assert ours.total() == 15_000
    assert ours == examples((real_data() / "taxi/csv_example_gen").glob("*/*.gz"), "GZIP")
