"""Train a small Keras model on any dataset: python examples/train_keras.py DATASET [--label NAME]

The label is the spec's, or else is guessed. The features' numbers are squashed, and their text is hashed.
"""

import argparse
import os

# TensorFlow's start-up messages, which include an error about CUDA on any machine without a GPU.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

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
    """Of the columns without gaps: one named like a label, or else the last number, or else the last."""
    packed = {member for members in data.vectors.values() for member in members}
    gappy = (
        {name for name in data.statistics if data.statistics[name].missing}
        if data.manifest.statistics
        else ()
    )

    def merit(column):
        named = column.name.lower() in ("label", "target", "class", "y")
        is_number = column.type in ("int64", "float32", "float64", "bool")
        return column.name not in packed, column.name not in gappy, named, is_number

    return max(reversed([column for column in data.columns if column.bound] or data.columns), key=merit).name


def main(dataset, version, label, steps):
    data = shardmill.load(dataset, version)
    label = label or data.label or pick_label(data)
    split = "train" if data.splits.get("train") else max(data.splits, key=data.splits.get)

    def prepare(features, target, *weight):
        bias = tf.ones([tf.shape(target)[0], 1])  # so that even a lone column can be trained on
        inputs = tf.concat([bias, *map(encode, features.values())], axis=1)
        return inputs, tf.concat(list(map(encode, tf.nest.flatten(target))), axis=1), *weight

    impute = "median" if data.manifest.statistics and split == "train" else "zero"
    batches = data.tf_dataset(split, label=label, impute=impute).map(prepare)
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
    parser.add_argument("--label", help="the column to predict, in place of the spec's label")
    parser.add_argument("--steps", type=int, default=100)
    try:
        main(**vars(parser.parse_args()))
    except ShardmillError as error:
        parser.exit(error.exit_status, f"{error}\n")
