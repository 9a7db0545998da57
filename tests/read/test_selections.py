"""Several splits at once, and lists without padding."""

import numpy as np
import pytest

import shardmill
from shardmill.errors import ShardmillWarning, UsageError
from shardmill.spec.columns import Column
from tests.read.stored import ID, STORAGES, Stored, made_up
from tests.support.datasets import convert

ORDERS = [{"batch_size": 50}, {"global_batch_size": 50}]


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    text = "id,part,y\n" + "".join(f"{n},p{n % 3},{n % 10 or ''}\n" for n in range(300))
    splits = {f"fold{n}": [f"p{n}"] for n in range(3)}
    return shardmill.load(
        convert(tmp_path_factory.mktemp("f"), text, splits=splits, split_by=["part"], sample=1.0).uri
    )


@pytest.mark.parametrize("order", ORDERS)
def test_several_splits_are_mixed_as_one(folds, read, order):
    batches = [batch["id"] for batch in read(folds, ["fold2", "fold0"], columns="id", shuffle=True, **order)]

    assert sorted(np.concatenate(batches)) == [n for n in range(300) if n % 3 != 1]
    assert set(batches[0] % 3) == {0, 2}
    np.testing.assert_equal(
        [batch["id"] for batch in read(folds, ("fold0", "fold2"), columns="id", shuffle=True, **order)],
        batches,
    )


def test_several_splits_are_numbered_counted_and_checked(folds):
    assert sorted(folds.take(range(200), ["fold0", "fold1"], "id")["id"]) == [
        n for n in range(300) if n % 3 < 2
    ]
    assert len(folds.source(["sample:fold0", "sample:fold1"])) == 200
    with pytest.raises(UsageError, match="missing in the split fold0 or fold1"):
        folds.batches(["fold0", "fold1"], label="y")
    for split, message in [
        (["fold0", "x"], "no split 'x'"),
        ([], "no split"),
        (["fold0", "sample"], "copies"),
    ]:
        with pytest.raises(UsageError, match=message):
            folds.batches(split)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("layout", STORAGES)
def test_ragged_lists_have_no_padding(tmp_path, layout, order):
    columns = [
        ID,
        Column(name="xs", type="list<float32>", default=-1.0),
        Column(name="ts", type="list<string>"),
    ]
    records = [record | {"id": n} for n, record in enumerate(made_up(columns, 120))]
    data = Stored(tmp_path, columns, layout).add(records).publish()
    options = {"ragged": True, "masks": True, "label": "xs", **order}

    def lists(ragged):
        if isinstance(ragged, tuple):
            assert ragged.offsets[0] == 0
            return [part.tolist() for part in np.split(ragged.values, ragged.offsets[1:])[:-1]]
        return ragged.to_list()

    for batches in (
        data.batches(**options),
        data.tf_dataset(**options),
        [data.take(range(120), ragged=True, masks=True, label="xs")],
    ):
        seen = 0
        for features, label in batches:
            own = [records[number] for number in np.array(features["id"])]
            assert set(features) == {"id", "id_present", "ts"}
            assert lists(label) == [record["xs"] or [] for record in own]
            assert lists(features["ts"]) == [[text.encode() for text in record["ts"] or []] for record in own]
            seen += len(own)
        assert seen == 120


@pytest.mark.usefixtures("torch")
def test_an_embedding_bag_takes_values_and_offsets(tmp_path):
    import torch

    records = [{"xs": [1, 2]}, {}, {"xs": [3]}]
    data = Stored(tmp_path, [Column(name="xs", type="list<int64>")]).add(records).publish()
    weights = torch.tensor([[1.0], [10], [100], [1000]])
    bag = torch.nn.EmbeddingBag.from_pretrained(weights, mode="sum", include_last_offset=True)

    with pytest.warns(ShardmillWarning, match="stored order"):
        (batch,) = torch.utils.data.DataLoader(data.torch_dataset(ragged=True, shuffle=False), None)

    assert bag(*batch["xs"]).tolist() == [[110], [0], [1000]]
