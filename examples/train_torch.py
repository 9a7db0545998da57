"""Train a small PyTorch model on any numbers: python examples/train_torch.py DATASET [--label NAME]"""

import argparse

import torch

import shardmill
from shardmill.errors import ShardmillError


def main(dataset, version, label, epochs):
    data = shardmill.load(dataset, version)
    impute = "median" if data.manifest.statistics else "zero"
    loader = data.torch_loader(label=label or data.label or "label", impute=impute)

    model = torch.nn.Sequential(torch.nn.LazyLinear(64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(1, epochs + 1):
        total = 0.0
        for features, target, *weight in loader:
            numbers = [values.float() for values in features.values() if torch.is_tensor(values)]
            errors = (model(torch.column_stack(numbers).asinh())[:, 0] - target.float()) ** 2
            loss = (errors * weight[0] if weight else errors).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"Epoch {epoch}: {len(loader)} steps of version {data.version}, loss {total / len(loader):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--version", help="a number or a tag; by default the newest")
    parser.add_argument("--label", help="the number column to predict, in place of the spec's label")
    parser.add_argument("--epochs", type=int, default=3)
    try:
        main(**vars(parser.parse_args()))
    except ShardmillError as error:
        parser.exit(error.exit_status, f"{error}\n")
