"""The fast way is the easy way: `--layout`, the proposals of `inspect`, and the advice after a conversion."""

import random

import pytest

import shardmill
from benchmarks import click_logs
from shardmill.schema.specs import load_spec
from tests.support.commands import command
from tests.support.datasets import Converted, upload


@pytest.fixture
def ratings(tmp_path):
    rng, lines = random.Random(0), ["row,userId,genres,city,review,embedding,f1,f2,f3,big,label"]
    for n in range(300):
        genres = "|".join(rng.sample(["Drama", "War", "Comedy"], rng.randint(1, 3)))
        review = f"it was number {n % 9} of all that I saw"
        lines.append(
            f'r{n},{n % 20},{genres},c{n % 5},{review},"[0.5, {n}]",{n},1.5,{n % 7},{2**40 + n},{n % 2}'
        )
    return upload(tmp_path, "\n".join(lines) + "\n")


def test_proposals_are_comments_until_fast_makes_them_live(tmp_path, ratings):
    command("inspect", ratings, "--write", plain := tmp_path / "plain.yaml")
    command("inspect", ratings, "--write", fast := tmp_path / "fast.yaml", "--fast")
    assert (load_spec(plain).columns, load_spec(plain).vectors) == ({}, {})
    live = set(fast.read_text().splitlines()) - set(plain.read_text().splitlines())
    commented = [line.replace("# ", "", 1) for line in plain.read_text().splitlines()]
    assert all(any(line.startswith(one) for line in commented) for one in live)
    command("convert", "--spec", fast, "--to", tmp_path / "dataset")
    data = shardmill.load(tmp_path / "dataset")
    assert (data.manifest.layout, data.vectors) == ("blocks", {"dense": ("f1", "f2", "f3")})
    assert data.id_counts == {"userId": 22, "city": 7}
    types = {column.name: column.type for column in data.columns}
    assert [types[name] for name in ("row", "genres", "review", "embedding", "big", "label")] == [
        "string", "list<string>", "string", "list<float32>", "int64", "int64",
    ]  # fmt: skip


def test_a_last_column_of_two_words_may_be_the_label_and_stays_out_of_the_vector(tmp_path):
    rows = "".join(f"a{n % 3},b{n % 4},c{n % 5},{'>50K' if n % 7 else '<=50K'}\n" for n in range(100))
    source = upload(tmp_path, f"job,school,country,income\n{rows}")
    command("inspect", source, "--write", spec := tmp_path / "fast.yaml", "--fast")
    assert shardmill.convert(spec=spec, to=tmp_path / "d").vectors == {"ids": ("job", "school", "country")}


def test_proposals_do_not_change_what_an_expression_gives(tmp_path, ratings):
    (spec := tmp_path / "spec.yaml").write_text('derive: {half: "f1 // 2", loud: "upper(genres)"}')
    command("inspect", ratings, "--spec", spec, "--write", fast := tmp_path / "fast.yaml", "--fast")
    command("convert", "--spec", fast, "--to", tmp_path / "dataset")
    assert set(Converted.at(tmp_path / "dataset").column("half")) == set(range(150))


def test_a_click_log_gets_a_vector_of_numbers_and_one_of_ids(tmp_path):
    click_logs.write(tmp_path / "logs", 1, 3000)
    source = tmp_path / "logs/day_0.tsv"
    command("inspect", source, "--write", spec := tmp_path / "fast.yaml", "--fast")
    command("convert", "--spec", spec, "--to", tmp_path / "fast")
    features, _ = next(shardmill.load(tmp_path / "fast").batches(label="column_1", impute="zero"))
    assert {name: values.shape[1] for name, values in features.items()} == {"dense": 13, "ids": 26}


def test_layout_is_kept_for_later_uploads_and_changes_only_by_a_rebuild(tmp_path):
    uri, first, second = tmp_path / "dataset", upload(tmp_path, "n,k\n1,a\n"), upload(tmp_path, "n,k\n2,a\n")
    command("convert", first, "--to", uri, "--layout", "blocks")
    assert "--rebuild" in command("convert", second, "--to", uri, "--layout", "csv", status=65)
    assert "'rows', 'blocks' or 'csv'" in command(
        "convert", second, "--to", uri, "--layout", "block", status=65
    )
    assert shardmill.convert(second, to=uri).manifest.layout == "blocks"
    command("convert", "--to", uri, "--layout", "csv", "--rebuild")
    assert Converted.at(uri).manifest.layout == "csv"


def test_init_writes_a_spec_with_blocks(tmp_path):
    command("init", tmp_path)
    assert load_spec(tmp_path / "include/datasets/example.yaml").output.layout == "blocks"


def test_fast_names_the_columns_of_its_vectors_and_asks_for_the_label(tmp_path):
    source = upload(tmp_path, "miles,fare,tip\n" + "".join(f"{n}.5,{n}.25,{n}.75\n" for n in range(50)))
    told = command("inspect", source, "--write", tmp_path / "fast.yaml", "--fast")
    assert "Vector dense: miles, fare, tip\n" in told
    assert "If your label is among them, inspect again with --label" in told
    assert "Vector dense" not in command("inspect", source, "--write", tmp_path / "plain.yaml")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["spam", " ham", "", "<=1: #"], [2, 1, 0] * 3),
        (["1.5", "NA", "2"], [1.5, 2] * 3),
        (["spam", "ham"], [1, 0] * 3),
    ],
)
def test_with_a_label_the_spec_gives_a_number_for_every_row_that_has_one(tmp_path, cells, expected):
    source = upload(tmp_path, "x,y.1\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells * 3)))

    command("inspect", source, "--label", "y.1", "--write", spec := tmp_path / "s.yaml")

    data = shardmill.convert(spec=spec, to=tmp_path / "dataset")
    assert next(data.batches(shuffle=False))[1].tolist() == expected


@pytest.mark.parametrize(("classes", "each", "padding"), [(40, 100, 0), (150, 3, 0), (90, 300, 200)])
def test_a_file_that_is_sorted_by_its_label_gets_a_number_for_every_class(tmp_path, classes, each, padding):
    rows = "".join(f"{'x' * padding}{n},class {n // each}\n" for n in range(classes * each))

    command(
        "inspect", upload(tmp_path, f"x,y\n{rows}"), "--label", "y", "--write", spec := tmp_path / "s.yaml"
    )

    labels = shardmill.convert(spec=spec, to=tmp_path / "dataset").to_pandas()["y"]
    assert (labels.dtype.kind, labels.nunique()) == ("i", classes)


@pytest.mark.parametrize(
    "settings", ["order_by: [t]\nhistory: {m: {by: [firm], agg: mean, of: t}}", "derive: {m: 1 / t}"]
)
def test_with_a_label_the_spec_fills_the_gaps_that_it_makes_itself(tmp_path, settings):
    firms = ["Acme"] * 19 + ["North Side Cab and Car Company"]
    source = upload(tmp_path, "t,firm,y\n" + "".join(f"{t},{firm},1\n" for t, firm in enumerate(firms)))
    (first := tmp_path / "first.yaml").write_text(settings)

    command(
        "inspect", source, "--spec", first, "--label", "y", "--fast", "--write", spec := tmp_path / "s.yaml"
    )

    features, _ = next(shardmill.convert(spec=spec, to=tmp_path / "dataset").batches(shuffle=False))
    assert features["m"][0] > 0
    assert features["firm"].tolist() == [2] * 19 + [3]


@pytest.mark.parametrize("fast", [[], ["--fast"]])
def test_with_a_label_the_spec_gives_a_model_features_that_cannot_leak_it(tmp_path, fast):
    rows = "".join(f"{n}.5,{n % 9 or ''},{n % 7}.5,{n}.25,{n % 5}.5\n" for n in range(50))
    source = upload(tmp_path, f"delay,a,b,c,d\n{rows}")
    (first := tmp_path / "first.yaml").write_text('derive: {late: "delay > 15", sure: "NOT late"}')
    assert "Did you mean late?" in command("inspect", source, "--spec", first, "--label", "lat", status=65)

    command(
        "inspect", source, "--spec", first, "--label", "late", "--write", spec := tmp_path / "s.yaml", *fast
    )

    data = shardmill.convert(spec=spec, to=tmp_path / "dataset")
    features, label = next(data.batches())
    assert [column for name in features for column in data.vectors.get(name, [name])] == list("abcd")
    assert (len(features), label.sum()) == (1 if fast else 4, 35)
