"""A click model in PyTorch: python train_torch.py DATASET MODEL.pt

It trains on all days but the last, and is judged on the last. If the model exists it starts from that, and
trains only on the day before the last. Ids never change, so the old embeddings are the first rows of the new.
"""

import sys
from pathlib import Path

import torch
from torch import nn

import shardmill

RAW_ROWS = [{"I1": 250, "C1": "68fd1e64"}, {"I1": None, "I2": -1}]


class Model(nn.Module):
    def __init__(self, data):
        super().__init__()
        self.embeddings = nn.ModuleList(
            nn.Embedding(data.id_counts[column], 4) for column in data.vectors["ids"]
        )
        for embedding in self.embeddings:
            nn.init.uniform_(embedding.weight, -0.05, 0.05)
        width = len(data.vectors["dense"]) + 4 * len(self.embeddings)
        self.layers = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, dense, ids):
        embedded = [embedding(ids[:, place]) for place, embedding in enumerate(self.embeddings)]
        return self.layers(torch.cat([dense, *embedded], dim=1))[:, 0]


@torch.no_grad()
def auc(model, data, day):
    """The chance that a click scores higher than another row."""
    pairs = [
        (model(**features), label) for features, label in data.torch_loader(batch_size=8192, sources=day)
    ]
    scores, labels = map(torch.cat, zip(*pairs, strict=True))
    clicked = labels[scores.argsort()].bool()
    return (~clicked).cumsum(0)[clicked].double().mean() / (~clicked).sum()


def main(dataset, saved):
    torch.manual_seed(0)
    data = shardmill.load(dataset)
    *days, last_day = data.sources
    model = Model(data)
    if saved.exists():
        for name, trained in torch.load(saved).items():
            model.state_dict()[name][: len(trained)] = trained
        print(f"PyTorch, version {data.version}: AUC {auc(model, data, last_day):.3f} after the warm start")
        days = days[-1:]
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for features, label in data.torch_loader(batch_size=1024, sources=days):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(**features), label.float()).backward()
        optimizer.step()
    torch.save(model.state_dict(), saved)
    print(f"PyTorch, version {data.version}: AUC {auc(model, data, last_day):.3f} on the last day")
    raw = {
        name: torch.from_numpy(values)
        for name, values in data.parse_records(RAW_ROWS, allow_absent=True).items()
    }
    print("PyTorch scores raw rows:", *(f"{score:.2f}" for score in model(**raw).sigmoid().tolist()))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
