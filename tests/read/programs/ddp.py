"""One rank of a DistributedDataParallel job: python ddp.py DATASET FOLDER RANK RANKS [STEP].

It resumes from the folder's checkpoint, and writes one after every step. At STEP it says so, and waits.
"""

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as distributed
from torchdata.stateful_dataloader import StatefulDataLoader

import shardmill

uri, folder, (rank, ranks, *stop) = sys.argv[1], Path(sys.argv[2]), map(int, sys.argv[3:])
distributed.init_process_group("gloo", f"file://{folder}/group-{ranks}", rank=rank, world_size=ranks)
options = {"global_batch_size": 60, "shard": (rank, ranks), "epochs": 2, "drop_remainder": True}
loader = StatefulDataLoader(shardmill.load(uri).torch_dataset(**options), batch_size=None)
model, checkpoint, step = torch.nn.Linear(1, 1, dtype=torch.float64), folder / "checkpoint.pt", 0
torch.nn.init.zeros_(model.weight), torch.nn.init.zeros_(model.bias)
if checkpoint.exists():
    weights, position, step = torch.load(checkpoint)
    model.load_state_dict(weights)
    loader.load_state_dict(position)
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(parallel.parameters(), lr=0.1)

for batch in loader:
    optimizer.zero_grad()
    x = batch["id"][:, None].double() / 1000
    torch.nn.functional.mse_loss(parallel(x), torch.sin(9 * x)).backward()
    optimizer.step()
    print(json.dumps({"step": step, "ids": batch["id"].tolist(), "weight": model.weight.item()}), flush=True)
    step += 1
    if rank == 0:
        torch.save((model.state_dict(), loader.state_dict(), step), checkpoint)
    if [step] == stop:
        print("waiting", flush=True)
        time.sleep(600)
distributed.destroy_process_group()
