"""One of two workers, by TF_CONFIG: python tensorflow_workers.py DATASET. Prints what each way gave it."""

import json
import sys

import tensorflow as tf

import shardmill
from shardmill.errors import UsageError

strategy = tf.distribute.MultiWorkerMirroredStrategy()
data, index = shardmill.load(sys.argv[1]), strategy.cluster_resolver.task_id


@tf.function
def step(batch):
    """It would hang if a worker had more steps."""
    return strategy.reduce(
        "SUM", strategy.run(lambda ids: tf.cast(tf.size(ids), "float32"), [batch["id"]]), None
    )


def ids(batches):
    steps = [(strategy.experimental_local_results(batch["id"])[0], step(batch)) for batch in batches]
    return [own.numpy().tolist() for own, _ in steps]


def own(context):
    return data.tf_dataset(
        shuffle=True, batch_size=10, shard=(context.input_pipeline_id, context.num_input_pipelines)
    )


def refusal(call):
    try:
        call()
    except UsageError as error:
        return str(error)
    return "none"


whole = data.tf_dataset(shuffle=True, batch_size=20)
if index == 0:
    next(iter(whole))
automatic = strategy.experimental_distribute_dataset(whole)
calls = (data.batches, lambda: strategy.distribute_datasets_from_function(lambda _: data.tf_dataset()))
found = {
    "by hand": ids(strategy.distribute_datasets_from_function(own)),
    "automatic": ids(automatic),
    "automatic, second epoch": ids(automatic),
    "sharded and then distributed": ids(
        strategy.experimental_distribute_dataset(
            data.tf_dataset(shuffle=True, batch_size=10, shard=(index, 2))
        )
    ),
    "refused": list(map(refusal, calls)),
}
print(json.dumps(found))
