"""A click model in Keras: python train_keras.py DATASET MODEL.keras

It trains on all days but the last, and is judged on the last. If the model exists it starts from that, and
trains only on the day before the last. Ids never change, so the old embeddings are the first rows of the new.
"""

import sys
from pathlib import Path

import keras

import shardmill

RAW_ROWS = [{"I1": 250, "C1": "68fd1e64"}, {"I1": None, "I2": -1}]


def build(data):
    dense = keras.Input((len(data.vectors["dense"]),), name="dense")
    ids = keras.Input((len(data.vectors["ids"]),), dtype="int32", name="ids")
    embedded = [
        keras.layers.Embedding(data.id_counts[column], 4, name=column)(ids[:, place])
        for place, column in enumerate(data.vectors["ids"])
    ]
    hidden = keras.layers.Dense(32, "relu", name="hidden")(keras.layers.concatenate([dense, *embedded]))
    return keras.Model({"dense": dense, "ids": ids}, keras.layers.Dense(1, "sigmoid", name="click")(hidden))


def warm_start(model, old):
    for layer in (layer for layer in old.layers if layer.weights):
        weights = model.get_layer(layer.name).get_weights()
        for new, trained in zip(weights, layer.get_weights(), strict=True):
            new[: len(trained)] = trained
        model.get_layer(layer.name).set_weights(weights)


def main(dataset, saved):
    keras.utils.set_random_seed(0)
    data = shardmill.load(dataset)
    *days, last_day = data.sources
    model = build(data)
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=[keras.metrics.AUC()])

    def auc():
        return model.evaluate(data.tf_dataset(batch_size=8192, sources=last_day), verbose=0)[1]

    if saved.exists():
        warm_start(model, keras.saving.load_model(saved))
        print(f"Keras, version {data.version}: AUC {auc():.3f} after the warm start")
        days = days[-1:]
    model.fit(data.tf_dataset(batch_size=1024, sources=days), shuffle=False, verbose=0)
    model.save(saved)
    print(f"Keras, version {data.version}: AUC {auc():.3f} on the last day")
    scores = model.predict(data.parse_records(RAW_ROWS, allow_absent=True), verbose=0)
    print("Keras scores raw rows:", *(f"{score:.2f}" for score in scores[:, 0]))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
