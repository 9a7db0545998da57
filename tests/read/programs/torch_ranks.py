"""One of two PyTorch ranks: python torch_ranks.py DATASET FOLDER. Prints what each way of reading gave it."""

import json
import os
import sys
from itertools import islice

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import shardmill
from shardmill.errors import UsageError

data, folder, rank = shardmill.load(sys.argv[1]), sys.argv[2], int(os.environ["RANK"])
found = {}


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def refusal(call):
    try:
        call()
    except UsageError as error:
        return str(error)
    return "none"


def with_ddp():
    early, unsharded = data.torch_loader(batch_size=10), data.torch_dataset()
    os.environ["RANK"] = str(rank)
    dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))

    def trained(batches):
        for batch in batches:  # it would hang if a rank had more steps
            model(batch["id"][:, None].float()).sum().backward()
            yield batch

    def peek(batches):
        if rank == 0:
            next(iter(batches))
        return batches

    found["ddp"] = ids(trained(peek(early)))
    found["ddp, second epoch"] = ids(trained(early))
    dataset = data.torch_dataset(batch_size=10, shard=(rank, 2))
    found["a DataLoader"] = ids(trained(peek(DataLoader(dataset, num_workers=2))))

    first, second = data.torch_loader(batch_size=10), data.torch_loader(batch_size=10, num_workers=2)
    loop = iter(peek(first))
    before = ids(islice(loop, 3))
    peek(first)
    dist.broadcast_object_list(states := [first.state_dict()])
    second.load_state_dict(states[0])
    found["ddp, resumed"] = before + ids(trained(peek(second)))

    found["refused: torch"] = [
        refusal(call) for call in (data.batches, data.torch_dataset, lambda: ids(DataLoader(unsharded)))
    ]
    found["all rows"] = ids(data.batches(shard=(0, 1)))


def with_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(1, 1), {}

        def training_step(self, batch):
            self.seen.setdefault(self.current_epoch, []).append(batch["id"].tolist())
            return self.layer(batch["id"][:, None].float()).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0)

    def fit(checkpoint=None, **limits):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **limits)
        quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
        ranks = {"accelerator": "cpu", "strategy": "ddp", "devices": 2}
        trainer = lightning.Trainer(max_epochs=2, callbacks=[saver], **quiet, **ranks)
        trainer.fit(model := Model(), data.torch_loader(batch_size=10), ckpt_path=checkpoint)
        return model.seen

    whole = fit(every_n_train_steps=4)
    found["lightning"], found["lightning, second epoch"] = whole[0], whole[1]
    rest = fit(f"{folder}/step=4.ckpt", every_n_epochs=1)
    found["lightning, resumed"] = whole[0][:4] + rest[0]
    found["lightning, resumed in its second epoch"] = fit(f"{folder}/step={len(whole[0])}.ckpt")[1]


def with_accelerate():
    from accelerate import Accelerator

    sharded = DataLoader(data.torch_dataset(shard=(rank, 2)), batch_size=None)
    accelerator = Accelerator(cpu=True)
    found["accelerate"] = ids(accelerator.prepare(data.torch_loader(batch_size=10)))
    calls = (data.torch_dataset, lambda: data.torch_dataset(shard=(rank, 2)), lambda: ids(sharded))
    found["refused: accelerate"] = list(map(refusal, calls))


del os.environ["RANK"]  # as under Lightning, where nothing tells of the ranks until they start
with_ddp()
with_lightning()
with_accelerate()
dist.destroy_process_group()
print(json.dumps(found))
