"""Train a small Keras model on any dataset: python examples/train_keras.py DATASET [--label NAME]

The label is a number to predict. Every other column is a feature: numbers are squashed, text is hashed.
"""

import argparse

import keras
import tensorflow as tf

import shardmill
from shardmill.errors import ShardmillError


def squash(numbers):
    numbers = keras.ops.nan_to_num(tf.cast(numbers, tf.float32))
    return tf.sign(numbers) * tf.math.log1p(tf.abs(numbers))


def encode(feature):
    """One feature's batch as `[rows, width]` numbers."""
    if feature.dtype == tf.string:
        buckets = tf.one_hot(tf.strings.to_hash_bucket_fast(feature, 32), 32)
        return buckets if feature.shape.rank == 1 else tf.reduce_sum(buckets, axis=1)
    if feature.shape.rank == 1:
        return squash(feature)[:, None]
    return squash(feature if feature.shape[1] else tf.reduce_sum(feature, axis=1, keepdims=True))


def pick_label(data):
    """A column that is named like a label, or else the last number column, or else the last column."""
    packed = {member for members in data.vectors.values() for member in members}

    def merit(column):
        named = column.name.lower() in ("label", "target", "class", "y")
        return named, column.name not in packed, column.type in ("int64", "float32", "float64", "bool")

    return max(reversed([column for column in data.columns if column.bound] or data.columns), key=merit).name


def main(dataset, version, label, steps):
    data = shardmill.load(dataset, version)
    label = label or pick_label(data)
    split = "train" if data.splits.get("train") else max(data.splits, key=data.splits.get)

    def prepare(features, target):
        bias = tf.ones([tf.shape(target)[0], 1])  # so that even a lone column can be trained on
        return tf.concat([bias, *map(encode, features.values())], axis=1), encode(target)

    batches = data.tf_dataset(split, batch_size=256, label=label).map(prepare)
    outputs = batches.element_spec[1].shape[1]
    model = keras.Sequential([keras.layers.Dense(64, activation="relu"), keras.layers.Dense(outputs)])
    model.compile(optimizer="adam", loss="mse")
    loss = model.fit(batches.repeat(), steps_per_epoch=steps, shuffle=False, verbose=2).history["loss"][0]
    print(
        f"Trained {steps} steps on version {data.version} of {data.uri} to predict {label}: loss {loss:.4f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--version", help="a number or a tag; by default the newest")
    parser.add_argument("--label", help="the column to predict")
    parser.add_argument("--steps", type=int, default=100)
    try:
        main(**vars(parser.parse_args()))
    except ShardmillError as error:
        parser.exit(error.exit_status, f"{error}\n")
