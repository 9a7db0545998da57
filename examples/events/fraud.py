"""A fraud model in PyTorch, with and without history. It is judged on the last days."""

import torch
from torch import nn


def trained(data, inputs):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, 1), nn.Flatten(0))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for features, label in data.torch_loader("train", batch_size=512):
        optimizer.zero_grad()
        scores = model(features["dense"][:, :inputs])
        nn.functional.binary_cross_entropy_with_logits(scores, label.float()).backward()
        optimizer.step()
    return model.requires_grad_(False)


def auc(model, data, inputs):
    """The chance that a fraud scores higher than another payment."""
    batches = data.torch_loader("test", batch_size=8192)
    pairs = [(model(features["dense"][:, :inputs]), label) for features, label in batches]
    scores, labels = map(torch.cat, zip(*pairs, strict=True))
    frauds = labels[scores.argsort()].bool()
    return (~frauds).cumsum(0)[frauds].double().mean() / (~frauds).sum()


def main(data, requests, earlier):
    for name, inputs in (("without", 1), ("with", len(data.vectors["dense"]))):  # the first is the amount
        model = trained(data, inputs)
        print(f"Fraud: AUC {auc(model, data, inputs):.3f} {name} history")
    dense = torch.from_numpy(data.parse_records(requests, earlier=earlier)["dense"])
    print("Fraud: new payments score", *(f"{score:.3f}" for score in model(dense).sigmoid().tolist()))
