"""A next-item model in PyTorch. The list of earlier items and the label have the same ids."""

import torch
from torch import nn


def main(data, requests, earlier):
    torch.manual_seed(0)
    ids = data.id_counts["item"]
    model = nn.Sequential(nn.EmbeddingBag(ids, 16, padding_idx=0), nn.Linear(16, ids))
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for features, item in data.torch_loader("train", batch_size=512):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(features["seen"]), item).backward()
        optimizer.step()
    hits = [
        (model(features["seen"]).topk(10).indices == item[:, None]).any(dim=1)
        for features, item in data.torch_loader("test", batch_size=8192)
    ]
    print(f"Next item: among the best ten for {torch.cat(hits).float().mean():.3f} of the last days' rows")
    seen, items = (
        torch.from_numpy(data.parse_records(requests, earlier=earlier)["seen"]),
        data.vocabulary("item"),
    )
    print(
        "Next item: new visitors are offered", *(items[best] for best in model(seen).argmax(dim=1).tolist())
    )
