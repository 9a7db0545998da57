"""What the readers' arguments accept, and how they refuse the rest."""

import pickle

import numpy as np
import pytest

from shardmill.errors import UsageError
from shardmill.read.options import Options


def test_numpys_numbers_and_flags_become_pythons():
    options = Options(
        batch_size=np.int32(8), shuffle=np.False_, masks=1, seed=np.uint64(2**63), shard=np.array([1, 2])
    )

    kept = [options.batch_size, options.shuffle, options.masks, options.seed, options.shard]
    assert repr(kept) == repr([8, False, True, 2**63, (1, 2)])
    assert pickle.loads(pickle.dumps(options)) == options


def test_names_and_defaults_pass_as_they_are():
    columns, defaults = np.array(["a", "b"]), {"a": np.float32(1)}
    options = Options(columns=columns, defaults=defaults)

    assert options.columns is columns
    assert options.defaults is defaults


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": "8"}, "batch_size must be a whole number of at least 1, not '8'."),
        ({"batch_size": 8.0}, "batch_size must be a whole number of at least 1, not 8.0."),
        ({"seed": None}, "seed must be a whole number of at least 0, not None."),
        ({"epochs": 0}, "epochs must be a whole number of at least 1, not 0."),
        ({"shuffle": "false"}, "shuffle is True or False, not 'false'."),
        ({"masks": 2}, "masks is True or False, not 2."),
        ({"masks": np.ones(2)}, "masks is True or False, not array([1., 1.])."),
        ({"shard": 1}, "shard must be (i, n) with 0 <= i < n, not 1."),
        ({"shard": (0, 1, 2)}, "shard must be (i, n) with 0 <= i < n, not (0, 1, 2)."),
        ({"shard": (-1, 2)}, "shard must be (i, n) with 0 <= i < n, not (-1, 2)."),
    ],
)
def test_a_wrong_argument_is_named_with_its_value(arguments, message):
    with pytest.raises(UsageError) as raised:
        Options(**arguments)
    assert str(raised.value) == message
