"""What a model is given by default: labels, weights and keys, gaps, scaled numbers, and no leak."""

import math
import re
import shutil

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet
import pytest

import shardmill
from shardmill.catalog import history
from shardmill.catalog.folder import Folder
from shardmill.errors import MissingValueError, SpecError, UsageError
from shardmill.maintenance.compact import compact
from shardmill.maintenance.remove import remove
from tests.promises.recordings import GOLDEN
from tests.read.stored import LAYOUTS
from tests.support.datasets import convert, upload

PEOPLE = """id,part,age,fare,city,member,w,y
1,t,20,1.5,a,true,1,0
2,t,,2.5,b,,2,1
3,t,30,,,false,1,0
4,t,71,8.0,a,true,3,1
5,e,,100.0,b,true,1,1
6,e,90,,a,false,1,0
"""
SPLITS = {"splits": {"train": ["t"], "test": ["e"]}, "split_by": ["part"], "drop": ["part"]}
ROLES = {"label": "y", "keys": ["id"]}
DELAYS = "id,delay,miles,hour\n1,20,5,1\n2,0,6,2\n3,40,7,3\n"


def load(tmp_path, sources=PEOPLE, **settings):
    if "layout" in settings:
        settings["output"] = {"layout": settings.pop("layout"), "shuffle": False}
    return shardmill.load(convert(tmp_path, sources, **settings).uri)


def first(data, *arguments, **options):
    return next(data.batches(*arguments, shuffle=False, **options))


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    return load(tmp_path_factory.mktemp("people"), **SPLITS, **ROLES, weight="w", lineage=True)


def test_a_batch_has_the_specs_label_and_weight_and_only_features_beside_them(people, read):
    ((features, label, weight),) = read(people, "test", impute="zero")

    assert list(features) == ["age", "fare", "city", "member"]
    assert (label.tolist(), weight.tolist()) == ([1, 0], [1, 1])
    assert list(first(people, columns="*", impute="zero")[0]) == list(features)
    assert list(first(people, columns=["id", "y", "w", "_offset"])[0]) == ["id", "y", "w", "_offset"]
    assert list(first(people, label="id", impute="zero")[0]) == list(features)


def test_no_label_asks_for_features_alone_in_the_files_order(people, read):
    (features,) = read(people, columns=["id"], label=None)

    assert features["id"].tolist() == [1, 2, 3, 4]


def test_the_weight_of_downsample_has_its_role_and_multiplies_the_specs(tmp_path, read):
    text = "x,w,y\n" + "".join(f"{n},3,{n % 2}\n" for n in range(40))
    thinned = {"downsample": {"where": "y = 0", "keep": 0.5}}

    ((features, label, weight),) = read(load(tmp_path, text, **thinned), label="y")
    assert (list(features), set(zip(label, weight, strict=True))) == (["x", "w"], {(0, 2), (1, 1)})

    ((features, label, weight),) = read(
        load(tmp_path, tmp_path / "uploads", **thinned, label="y", weight="w")
    )
    assert (list(features), set(zip(label, weight, strict=True))) == (["x"], {(0, 6), (1, 3)})


def test_a_glob_in_vectors_skips_roles_and_a_published_vector_stays(tmp_path):
    vectors = {"vectors": {"v": ["*"]}}
    assert load(tmp_path, DELAYS, **vectors, label="delay").vectors == {"v": ("id", "miles", "hour")}

    for roles in ({"label": "delay", "keys": ["id"]}, {}):
        assert (
            load(tmp_path, [], source=str(tmp_path / "uploads"), **vectors, **roles).vectors["v"][0] == "id"
        )
    with pytest.raises(SpecError, match=r'"hour" is inside the feature "v".* rebuild the dataset'):
        load(tmp_path, DELAYS + "4,1,1,1\n", **vectors, label="hour")
    rebuilt = load(tmp_path, [], **vectors, label="hour", request={"rebuild": True})
    assert rebuilt.vectors == {"v": ("id", "delay", "miles")}


def test_a_label_may_be_a_vector_or_have_its_name_in_the_source(tmp_path):
    vectors = {"x": ["*"], "y": ["[dh]*"]}
    features, label = first(load(tmp_path / "a", DELAYS, vectors=vectors, label="y", keys="id"))
    assert (features["x"].tolist(), label.tolist()) == ([[5], [6], [7]], [[20, 1], [0, 2], [40, 3]])

    data = load(tmp_path / "b", DELAYS, vectors={"x": ["*"]}, rename={"delay": "y"}, label=["delay"])
    assert (data.label, data.vectors) == (("y",), {"x": ("id", "miles", "hour")})


def test_a_change_for_readers_makes_a_version_of_the_same_shards(tmp_path):
    before = load(tmp_path, **SPLITS, unique=["id"]).manifest
    rules = {"*": {"impute": "mean", "standardize": True}}
    changed = {"source": str(tmp_path / "uploads"), "unique": ["id"], "columns": rules, "weight": "w"}

    after = load(tmp_path, [], **SPLITS, **ROLES, **changed).manifest

    assert (after.version, after.shards, after.sources) == (2, before.shards, before.sources)
    assert after.value_settings() == before.value_settings()
    assert after.roles.standardize == ("age", "fare", "member")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "yy"}, 'label names "yy".* Did you mean y'),
        ({"label": "y", "drop": ["y"]}, "no such column is stored"),
        ({"weight": "city"}, "one column of numbers"),
        ({"columns": {"city": {"impute": "mean"}}}, "it is a string"),
        ({"label": "y", "columns": {"y": {"impute": "mean"}}}, "if_missing"),
        ({"columns": {"age": {"impute": "mean"}}, "statistics": False}, "Set statistics: true"),
        ({"columns": {"age": {"standardize": True}}, "splits": {"a": 1.0}}, "Give a split that name"),
    ],
)
def test_a_role_that_cannot_work_is_refused(tmp_path, settings, message):
    with pytest.raises(SpecError, match=message):
        load(tmp_path, **settings)


@pytest.mark.parametrize("reader", ["batches", "tf_dataset", "source"])
def test_gaps_raise_before_anything_is_read(people, reader):
    with pytest.raises(MissingValueError, match=r'split train: "age", "fare", "member". Pass impute="mean"'):
        getattr(people, reader)()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("columns", [["x"], ["x", "t"]])
def test_without_statistics_a_gap_raises_when_it_is_met(tmp_path, layout, columns):
    data = load(tmp_path, "x,t\n1,a\n,b\n3,c\n", statistics=False, layout=layout)

    with pytest.raises(MissingValueError, match=r'"x". Pass impute="zero"'):
        first(data, columns=columns)
    with pytest.raises(UsageError, match="has no statistics"):
        first(data, impute="mean")
    assert data.take([2, 0], columns=columns)["x"].tolist() == [3, 1]
    assert first(data, columns=columns, impute="zero")["x"].tolist() == [1, 0, 3]


def test_a_column_that_older_shards_lack_raises_only_for_their_rows(tmp_path):
    load(tmp_path, upload(tmp_path, "x\n1\n", "old.csv"))
    load(tmp_path, upload(tmp_path, "x,z\n2,4\n3,7\n", "new.csv"), allow={"new_columns": True})
    for _ in range(2):
        data = shardmill.load(tmp_path / "dataset")
        for sources in (None, "old.csv"):
            with pytest.raises(MissingValueError, match=r'"z"'):
                first(data, sources=sources)
        assert first(data, sources="new.csv")["z"].tolist() == [4, 7]
        assert first(data, impute="mean")["z"].tolist() == [5.5, 4, 7]
        compact(Folder(data.uri))


def test_a_default_or_a_mask_accounts_for_a_gap(people):
    features, *_ = first(people, defaults={"age": -1, "fare": math.nan, "member": True})
    assert features["age"].tolist() == [20, -1, 30, 71]

    features, *_ = first(people, masks=True)
    assert features["age_present"].tolist() == [True, False, True, True]


@pytest.mark.parametrize("impute", ["mean", "median"])
def test_impute_goes_by_the_train_split_and_keeps_whole_columns_whole(people, impute):
    features, *_ = first(people, "test", columns=["id", "age", "fare"], impute=impute)

    assert features["age"].tolist() == pytest.approx([getattr(np, impute)([20, 30, 71]), 90])
    assert features["fare"].tolist() == [100, getattr(np, impute)([1.5, 2.5, 8])]
    assert features["id"].dtype == np.int64


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("columns", [None, ["age", "fare"]])
def test_readers_and_servers_give_the_same_standardized_bits(tmp_path, read, layout, columns):
    rules = {"*": {"impute": "median", "standardize": True}}
    vectors = {} if layout == "csv" else {"v": {"columns": ["age", "w"], "type": "int32"}}
    data = load(tmp_path, **SPLITS, **ROLES, columns=rules, vectors=vectors, layout=layout)
    frame = pandas.read_csv(tmp_path / "uploads/0000.csv")
    frame = frame.sort_values("part", kind="stable")
    train = frame[frame.part == "t"]

    ((features, label),) = read(data, ["train", "test"], columns=columns, shuffle=False)

    expected = (frame.fare.fillna(train.fare.median()) - train.fare.mean()) / train.fare.std(ddof=0)
    np.testing.assert_allclose(features["fare"], expected, rtol=1e-6)
    assert label.tolist() == frame.y.tolist()
    assert data.to_arrow("train", "fare")["fare"].to_pylist() == [1.5, 2.5, None, 8]
    served = (
        data.parse_csv(frame.astype({"age": "Int64"}).to_csv(index=False), columns),
        data.parse_records(frame.drop(columns=["y", "id"]), columns),
    )
    for other in (*served, data.take(range(6), ["train", "test"], columns)[0]):
        assert other.keys() == features.keys()
        for name in features.keys() - {"city"}:
            assert (other[name].dtype, other[name].tobytes()) == (np.float32, features[name].tobytes())


def test_a_server_refuses_a_gap_that_training_never_saw(tmp_path):
    data = load(tmp_path, DELAYS, label="delay", keys=["id"])

    with pytest.raises(MissingValueError, match=r'"miles".* impute'):
        data.parse_records([{"miles": None, "hour": 1}])
    assert data.parse_records([{"miles": None, "hour": 1}], impute="mean")["miles"].tolist() == [6]


def test_normalization_leaves_standardized_columns_alone(tmp_path):
    rules = {"miles": {"standardize": True}}
    data = load(tmp_path, DELAYS, columns=rules, vectors={"v": ["miles", "hour"]})

    scaled = np.asarray(data.normalization("v")(first(data)["v"]))

    np.testing.assert_allclose(scaled.T, [[-(1.5**0.5), 0, 1.5**0.5]] * 2, atol=1e-5)


def test_normalization_only_shifts_a_column_that_is_constant_in_training(tmp_path):
    data = load(tmp_path, "year,x\n2025,1\n2025,2\n")

    assert np.ravel(data.normalization("year")(np.array([2025.0, 2026.0]))).tolist() == [0, 1]


def test_the_figures_follow_remove_rollback_compact_and_repair(tmp_path):
    def filled():
        return first(shardmill.load(folder.uri))["x"][1]

    rules = {"columns": {"x": {"impute": "mean"}}}
    folder = Folder(load(tmp_path, "x,t\n2,a\n,b\n", **rules).uri)
    load(tmp_path, upload(tmp_path, "x,t\n10,c\n", "more.csv"), **rules)
    assert filled() == 6
    compact(folder)
    assert filled() == 6
    remove(folder, [str(tmp_path / "uploads/more.csv")])
    assert filled() == 2
    history.rollback(folder, 2)
    assert filled() == 6
    for path in (*tmp_path.glob("dataset/shards/*"), *tmp_path.glob("dataset/statistics/*")):
        path.unlink()
    shardmill.repair(folder.uri)
    assert filled() == 6


@pytest.mark.parametrize("name", ["rows", "blocks"])
def test_a_dataset_of_format_1_takes_roles_without_a_rebuild(tmp_path, name):
    copy = shutil.copytree(GOLDEN / "format-1" / name, tmp_path / "dataset")
    before = shardmill.load(copy)
    roles = {"label": "id", "columns": before.manifest.spec.get("columns", {}) | {"a": {"impute": "median"}}}

    data = shardmill.convert(upload(tmp_path, "id,a\n5,\n"), to=copy, spec=before.manifest.spec | roles)

    assert data.manifest.shards[: len(before.manifest.shards)] == before.manifest.shards
    features, label = first(data, columns="a")
    assert features["a"][label == 5].tolist() == [-0.5]
    assert set(features["a"]) == set(first(before, columns="a", impute="median")["a"])


def test_gaps_in_lists_are_refused_filled_and_masked(tmp_path, read):
    path = tmp_path / "lists.parquet"
    lists = {"any": [[1.0, None], None, [5.0]], "two": [[1, 2], None, [3, 6]], "short": [[1], None, []]}
    pyarrow.parquet.write_table(pa.table(lists), path)
    rules = {"two": {"type": "list<int64>", "length": 2}}
    data = load(tmp_path, path, columns=rules)
    with pytest.raises(MissingValueError, match=r'train: "any", "two". Pass'):
        data.batches()
    with pytest.raises(MissingValueError, match=r'rows: "any", "two". Pass'):
        data.take([0, 1])
    with pytest.raises(MissingValueError, match=r'"any". Pass'):
        data.batches(masks=True, ragged=True)

    (batch,) = read(data, shuffle=False, masks=True, impute="mean")

    assert batch["any"].tolist() == [[1, 3], [0, 0], [5, 0]]
    assert batch["any_present"].tolist() == [[True, False], [False, False], [True, False]]
    assert batch["two"].tolist() == [[1, 2], [3, 3], [3, 6]]
    scaled = load(tmp_path, [], source=str(path), columns=rules | {"any": {"standardize": True}})
    assert read(scaled, shuffle=False, masks=True)[0]["any"].tolist() == [[-1, 0], [0, 0], [1, 0]]


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("rule", [{}, {"type": "string"}, {"vocabulary": {}}])
def test_a_missing_label_raises_until_its_rows_are_dropped(tmp_path, statistics, rule):
    settings = {"label": "y", "statistics": statistics}
    data = load(tmp_path, "x,y\n1,1\n2,\n3,0\n", columns={"y": rule}, **settings)

    with pytest.raises(MissingValueError, match=r"set columns\.y\.if_missing: drop and rebuild the dataset"):
        first(data, impute="zero", masks=True)
    assert first(data, label=None)["x"].tolist() == [1, 2, 3]
    data = load(
        tmp_path, [], columns={"y": rule | {"if_missing": "drop"}}, **settings, request={"rebuild": True}
    )
    assert first(data)[0]["x"].tolist() == [1, 3]


def test_a_label_that_its_expression_makes_missing_names_where(tmp_path):
    settings = {"label": "delay", "columns": {"delay": {"expr": "nullif(value, 0)"}}}

    with pytest.raises(MissingValueError, match="use where"):
        load(tmp_path / "all", DELAYS, **settings).batches()
    assert first(load(tmp_path / "some", DELAYS, **settings, where="delay <> 0"))[1].tolist() == [20, 40]


LEAKS = [
    ("late", {"derive": {"late": "delay > 15"}}, "derived from nothing but features", "delay"),
    ("late", {"derive": {"d": "DELAY", "late": "d > 15"}, "drop": ["d"]}, "nothing but features", "delay"),
    ("late", {"derive": {"late": "delay > 15"}, "vectors": {"v": ["*"]}}, "nothing but features", "delay"),
    ("delay", {"derive": {"pace": "delay / miles"}}, "A feature is derived from the label", "pace"),
    ("delay", {"columns": {"hour": {"expr": "value + delay"}}}, "is derived from the label", "hour"),
]


@pytest.mark.parametrize(("label", "settings", "finding", "column"), LEAKS)
def test_a_leak_of_the_specs_label_stops_converting(tmp_path, label, settings, finding, column):
    with pytest.raises(SpecError, match=rf'{finding}.* set keys: \["{column}"\]'):
        load(tmp_path, DELAYS, label=label, **settings)

    data = load(tmp_path, tmp_path / "uploads", label=label, keys=[column], **settings)

    assert column not in {*first(data)[0], *data.vectors.get("v", ())}
    with pytest.raises(UsageError, match=finding):
        data.batches(columns=[column])


@pytest.mark.parametrize(
    ("label", "settings", "finding"),
    [(*leak[:3],) for leak in LEAKS[:2] + LEAKS[3:]]
    + [("delay", {"vectors": {"v": ["delay", "miles"]}}, 'inside the feature "v"')],
)
def test_a_leak_of_a_readers_label_raises_and_names_the_other_features(tmp_path, label, settings, finding):
    data = load(tmp_path, DELAYS, **settings)

    with pytest.raises(UsageError, match=finding) as raised:
        data.batches(label=label)

    others = re.findall(r"'(\w+)'", str(raised.value))
    assert "miles" in first(data, columns=others, label=label)[0]


@pytest.mark.parametrize("by", ["delay", "twice"])
def test_what_is_looked_up_by_the_label_is_a_leak(tmp_path, by):
    (table := tmp_path / "table.csv").write_text("k,cost\n0,1\n40,2\n")
    lookups = {"t": {"source": str(table), "key": ["k"], "by": [by]}}
    settings = {"lookups": lookups, "derive": {"twice": "2 * delay"}, "drop": ["twice"]}

    with pytest.raises(SpecError, match=r'derived from the label .* set keys: \["t_cost"\]'):
        load(tmp_path, DELAYS, label="delay", **settings)
    data = load(tmp_path, tmp_path / "uploads", label="t_cost", **settings)
    assert "delay" in first(data, defaults={"t_cost": 0})[0]
    with pytest.raises(UsageError, match='derived from the label "delay": "t_cost"'):
        data.batches(label="delay", columns=["t_cost"])


def test_a_label_that_rests_on_more_than_features_is_no_leak(tmp_path):
    data = load(tmp_path, DELAYS, derive={"pace": "delay / miles"}, drop=["delay"], label="pace")

    assert list(first(data)[0]) == ["id", "miles", "hour"]


def test_tf_dataset_with_no_label_must_be_told_whether_to_shuffle(tmp_path):
    data = load(tmp_path, **SPLITS)

    for label in ({}, {"label": None}):
        with pytest.raises(UsageError, match="Pass shuffle=True to train, or shuffle=False"):
            data.tf_dataset(columns="id", **label)
    assert next(iter(data.tf_dataset("test", columns="id")))["id"].numpy().tolist() == [5, 6]


def test_a_functions_predictions_come_beside_their_keys(people):
    def run(model, split="train"):
        return people.predict(model, split, impute="zero", batch_size=3).to_pydict()

    assert run(lambda batch: batch["age"][:, None]) == {"id": [1, 2, 3, 4], "prediction": [20, 0, 30, 71]}
    assert run(lambda batch: np.stack([batch["age"]] * 2, 1), "test")["prediction"] == [[0, 0], [90, 90]]
    assert run(lambda batch: {"a": batch["age"]}, "test")["prediction"] == [{"a": 0}, {"a": 90}]
    with pytest.raises(UsageError, match="one result a row"):
        run(lambda batch: batch["age"][:1])


def test_predicting_on_shuffled_rows_needs_keys(tmp_path):
    data = load(tmp_path, DELAYS, output={"shuffle": True})

    with pytest.raises(UsageError, match="`keys`"):
        data.predict(lambda batch: batch["id"], "train")


def test_keras_fits_and_predicts_with_no_arguments(tmp_path):
    import keras

    rules = {"*": {"impute": "mean", "standardize": True}}
    data = load(tmp_path, **SPLITS, **ROLES, weight="w", columns=rules, vectors={"v": ["age", "fare"]})
    inputs = {"v": keras.Input((2,), name="v"), "city": keras.Input((), dtype="string", name="city")}
    city = data.string_lookup("city", output_mode="one_hot")(inputs["city"])
    hidden = keras.layers.concatenate([inputs["v"], keras.ops.cast(city, "float32")])
    model = keras.Model(inputs, keras.layers.Dense(1)(hidden))
    model.compile("sgd", "mse")

    model.fit(data.tf_dataset(), shuffle=False, verbose=0)
    table = data.predict(model)

    assert table["id"].to_pylist() == [5, 6]
    np.testing.assert_allclose(
        table["prediction"], model.predict(data.tf_dataset("test"), verbose=0)[:, 0], 1e-5
    )


def test_a_pytorch_module_predicts_without_dropout_and_keeps_its_mode(people, torch):
    class Model(torch.nn.Dropout):
        def forward(self, batch):
            return super().forward(batch["fare"])

    model = Model(1.0)

    assert people.predict(model, impute="zero")["prediction"].to_pylist() == [100, 0]
    assert model.training
