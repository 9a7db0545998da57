"""One of two JAX processes, with Keras: python jax_processes.py DATASET PORT. Prints what it was given."""

import json
import os
import sys

import jax

import shardmill
from shardmill.errors import UsageError

index, address = int(os.environ["RANK"]), f"127.0.0.1:{sys.argv[2]}"
jax.config.update("jax_cpu_collectives_implementation", None)  # which would listen on the host's address
jax.distributed.initialize(
    address, 2, index, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
os.environ["KERAS_BACKEND"] = "jax"
data, shard = shardmill.load(sys.argv[1]), (jax.process_index(), jax.process_count())


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def refusal(call):
    try:
        call()
    except UsageError as error:
        return str(error)
    return "none"


def with_keras():
    import keras
    from keras.src.trainers.data_adapters import get_data_adapter

    def fed(dataset):
        """What `fit` draws from a dataset."""
        return ids(get_data_adapter(dataset, shuffle=False).get_numpy_iterator())

    def sharded(**options):
        return data.tf_dataset(shuffle=True, batch_size=10, shard=shard, **options)

    early = sharded(drop_remainder=True)
    keras.distribution.set_distribution(distribution := keras.distribution.DataParallel())
    found["refused: keras"] = list(map(refusal, (data.tf_dataset, sharded, lambda: fed(early))))
    whole = data.tf_dataset(shuffle=True, batch_size=20, drop_remainder=True)
    found["keras, whole batches"] = fed(whole)
    if index == 0:
        next(iter(whole))
    found["keras, whole batches after a peek"] = fed(whole)
    distribution.auto_shard_dataset = False
    found["refused: jax"].append(refusal(data.tf_dataset))
    found["keras, by shard"] = fed(sharded())


found = {"refused: jax": [refusal(data.batches)], "jax": ids(data.batches(batch_size=10, shard=shard))}
with_keras()
print(json.dumps(found))
