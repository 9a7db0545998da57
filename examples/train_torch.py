"""Train a small PyTorch model on a dataset's numbers: python examples/train_torch.py DATASET --label NAME"""

import argparse

import torch

import shardmill
from shardmill.errors import ShardmillError


def main(dataset, version, label, epochs, workers):
    data = shardmill.load(dataset, version)
    numbers = [column.name for column in data.columns if column.type in ("int64", "float32", "float64")]
    loader = data.torch_loader(batch_size=256, columns=numbers, label=label, num_workers=workers)

    model = torch.nn.Sequential(torch.nn.LazyLinear(64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(1, epochs + 1):
        total = 0.0
        for features, target in loader:
            inputs = torch.stack([column.float() for column in features.values()], dim=1).asinh()
            loss = torch.nn.functional.mse_loss(model(inputs)[:, 0], target.float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"Epoch {epoch}: {len(loader)} steps of version {data.version}, loss {total / len(loader):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--version", help="a number or a tag; by default the newest")
    parser.add_argument("--label", default="label", help="the number column to predict")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=0, help="threads that decode the dataset")
    try:
        main(**vars(parser.parse_args()))
    except ShardmillError as error:
        parser.exit(error.exit_status, f"{error}\n")
