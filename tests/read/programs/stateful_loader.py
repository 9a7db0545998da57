"""Stops and resumes loaders over a dataset, and prints what they gave. It forks, so pytest starts it."""

import json
import sys
from itertools import islice

from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import shardmill
from shardmill.errors import UsageError

data = shardmill.load(sys.argv[1])


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def cases(processes, persistent):
    def loader():
        dataset = data.torch_dataset(batch_size=12)
        return StatefulDataLoader(dataset, None, num_workers=processes, persistent_workers=persistent)

    whole = loader()
    unbroken = [ids(whole) for _ in range(4)]
    for done in (4, 9, None):  # within an epoch, at its last batch, and after its end
        first, second = loader(), loader()
        ids(first)
        ids(islice(first, done))
        second.load_state_dict(first.state_dict())
        yield {"done": done, "unbroken": unbroken, "resumed": [ids(second), ids(second)]}


def resumed_in_processes():
    first, second = data.torch_dataset(batch_size=12), data.torch_dataset(batch_size=12)
    ids(islice(DataLoader(first, None), 4))
    second.load_state_dict(first.state_dict())
    return [ids(DataLoader(second, None, num_workers=processes)) for processes in (2, 3, 0)]


def asking_the_dataset():
    dataset = data.torch_dataset(batch_size=12)
    ids(islice(DataLoader(dataset, None, num_workers=1), 2))
    return dataset.state_dict()


def refusal(call):
    try:
        return call()
    except UsageError as error:
        return str(error)


setups = [(0, False), (2, False), (2, True)]
found = {
    "cases": [case for setup in setups for case in cases(*setup)],
    "from_the_main_process": resumed_in_processes(),
    "asking_the_dataset": refusal(asking_the_dataset),
}
print(json.dumps(found))
