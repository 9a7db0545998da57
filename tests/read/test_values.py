"""Every layout, through every reader, gives the same values."""

import numpy as np
import pytest

from shardmill.errors import UsageError
from shardmill.spec.columns import Column, element_type, is_list
from tests.read.stored import ID, STORAGES, TYPES, Stored, made_up

ODD_NAMES = ["rows", "values/rows", 'a "b", c', "größe 😀", "f[0]*", "0"]
COLUMNS = (
    *(Column(name=type_, type=type_) for type_ in TYPES),
    Column(name="embedding", type="list<float32>", length=3),
    Column(name="never", type="string", bound=False),
    *(Column(name=name, type="float32") for name in ODD_NAMES),
)
DEFAULTS = {"int64": -7, "float32": 0.5, "float64": 0.1, "string": "?", "bool": True, "timestamp": 9}
DTYPES = {"string": object, "timestamp": "int64"}


def expected(column, records, default=None):
    """A column's batch and its mask, worked out one cell at a time."""
    element = element_type(column.type)
    default = ("" if element == "string" else 0) if default is None else default
    cells = [record.get(column.name) for record in records]
    if is_list(column.type):
        width = column.length or max(len(cell or ()) for cell in cells)
        cells = [(cell or []) + [None] * (width - len(cell or ())) for cell in cells]
    cells = np.array(cells, object)
    present = np.not_equal(cells, None)
    values = [default if cell is None else cell for cell in cells.flat]
    values = [value.encode() if element == "string" else value for value in values]
    return np.array(values, DTYPES.get(element, element)).reshape(cells.shape), present


def assert_holds(batches, columns, records, size, masks=False, defaults=None):
    assert len(batches) == -(-len(records) // size)
    for step, batch in enumerate(batches):
        assert len(batch) == len(columns) * (1 + masks)
        for column in columns:
            values, present = expected(
                column, records[step * size :][:size], (defaults or {}).get(column.name)
            )
            np.testing.assert_array_equal(batch[column.name], values, column.name, strict=True)
            if masks:
                np.testing.assert_array_equal(
                    batch[f"{column.name}_present"], present, column.name, strict=True
                )


@pytest.mark.parametrize("layout", STORAGES)
@pytest.mark.parametrize(("compression", "masks", "filled"), [("none", 0, 0), ("gzip", 1, 1), ("none", 0, 1)])
def test_all_types_come_out_exactly(tmp_path, read, layout, compression, masks, filled):
    with_values = [column for column in COLUMNS if column.bound]
    shards = [made_up(with_values, 600, breaks=False), made_up(with_values, 90, 1, breaks=bool(masks)), [{}]]
    stored = Stored(tmp_path, COLUMNS, layout, compression)
    for records in shards:
        stored.add(records)
    defaults = {column.name: DEFAULTS[element_type(column.type)] for column in COLUMNS if filled}

    options = {"masks": bool(masks), "defaults": defaults, "impute": "zero"}
    batches = read(stored.publish(), batch_size=230, shuffle=False, **options)

    assert_holds(batches, COLUMNS, [row for shard in shards for row in shard], 230, masks, defaults)


@pytest.mark.parametrize("layout", STORAGES)
def test_a_column_is_missing_in_shards_from_before_it_or_its_type(tmp_path, read, layout):
    before = (Column(name="late", type="string", bound=False), ID, Column(name="gone", type="bool"))
    after = (ID, Column(name="late", type="list<float64>"), *COLUMNS[1:4])
    old, new = made_up(before[1:], 5), made_up(after, 5)
    stored = Stored(tmp_path, before, layout).add(old)
    stored.columns = after
    data = stored.add(new).publish()

    assert_holds(read(data, shuffle=False, masks=True), after, old + new, 256, masks=True)
    assert_holds(read(data, columns=["float32"], shuffle=False, impute="zero"), after[2:3], old + new, 256)


@pytest.mark.parametrize("layout", STORAGES)
def test_missing_values_of_a_lone_column_keep_their_rows(tmp_path, read, layout):
    data = Stored(tmp_path, [ID.but(default=-1)], layout).add([{}, {"id": 4}, {}]).publish()

    assert read(data, shuffle=False)[0]["id"].tolist() == [-1, 4, -1]


@pytest.fixture(params=["rows", "blocks", "packed"])
def with_vectors(request, tmp_path):
    x, y, z = (Column(name=name, type="float32") for name in "xyz")
    stored = Stored(tmp_path, [ID], request.param).add([{"id": 0}])
    stored.columns, stored.vectors = [x, ID, y.but(default=9.0), z], {"v": ("y", "x"), "one": ("z",)}
    return stored.add([{"id": 1, "x": 1, "y": 2, "z": 3}, {"id": 2, "x": 4}]).publish()


def test_a_vector_stands_for_its_columns_and_fills_its_gaps(with_vectors, read):
    [(features, label)] = read(with_vectors, label="id", shuffle=False, masks=True, defaults={"one": -1})

    assert label.tolist() == [0, 1, 2]
    assert {name: array.tolist() for name, array in features.items()} == {
        "v": [[9, 0], [2, 1], [9, 4]],
        "v_present": [[False, False], [True, True], [False, True]],
        "one": [[-1], [3], [-1]],
        "one_present": [[False], [True], [False]],
    }


def test_members_and_several_labels_can_be_named(with_vectors, read):
    options = {"shuffle": False, "impute": "zero", "defaults": {"one": 0}}
    [(features, labels)] = read(with_vectors, columns=["[xy]", "id"], label=["id", "one"], **options)

    assert {name: array.tolist() for name, array in features.items()} == {"x": [0, 1, 4], "y": [9, 2, 9]}
    assert {name: array.tolist() for name, array in labels.items()} == {
        "id": [0, 1, 2],
        "one": [[0], [3], [0]],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "test"}, "no split 'test'. It has: train, eval"),
        ({"columns": ["idd"]}, "no column or vector 'idd'. Did you mean 'id'"),
        ({"columns": []}, "columns is empty"),
        ({"label": "y"}, "no column or vector 'y'"),
        ({"masks": True}, "would hide the column 'id_present'"),
        ({"defaults": {"id": 0.5}}, "0.5 does not fit 'id'"),
        ({"defaults": {"id": 2**63}}, "808 does not fit 'id'"),
        ({"shuffle": "false"}, "shuffle is True or False, not 'false'"),
        ({"sources": "b*"}, "No source of version 1 matches 'b"),
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1"),
        ({"shard": (2, 2)}, "0 <= i < n"),
        ({"start_step": 1}, "start_step needs epochs"),
        ({"start_step": 3, "epochs": 2}, "only 2 steps"),
        ({"cache": "/tmp/cache"}, "cache_dir"),
        ({"device": "/gpu:0"}, "tf_dataset and torch_loader only"),
    ],
)
def test_a_wrong_argument_is_explained_before_anything_is_read(tmp_path, options, message):
    data = Stored(tmp_path, [ID, Column(name="id_present", type="bool")]).numbered(1).publish()

    with pytest.raises(UsageError, match=message):
        data.batches(**options)
