"""Dealing a build's units to workers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from shardmill.catalog.builds import CHECKED, Build
from shardmill.documents import Document
from shardmill.format.cuts import Cut, Starts
from shardmill.format.parts import Part, Round, Task
from shardmill.format.plans import Plan
from shardmill.format.receipts import Correction, Settlement
from shardmill.format.recipe import Recipe
from shardmill.machine import usable_cores, usable_memory
from shardmill.spec.runners import WORKERS_AT_ONCE, CloudRunRunner, LocalRunner, Runner
from shardmill.spec.spec import GiB, MiB, Output

Advance = Callable[[int, int], None]
"""Told of more units and more bytes that a worker has done."""

_FILE_COST = MiB
"""Opening a source and writing its documents takes about as long as converting this much."""
_WORTH_A_PROCESS, _WORTH_A_CONTAINER = 64 * MiB, GiB
"""Converting less than this takes no longer than starting the worker."""
_MOST_CONTAINERS = 1000
"""Unless the spec asks for more. Only some of them run at once."""
PROCESS_MEMORY, _MEMORY_PER_SHARD_BYTE = 300 * MiB, 5
"""What a process needs before it has any rows, and what a worker's rows add at most."""


def workers_in_memory(output: Output) -> int:
    """Count the workers that fit into this machine's memory, beside the process that starts them."""
    each = PROCESS_MEMORY + _MEMORY_PER_SHARD_BYTE * output.shard_size
    return max((usable_memory() - PROCESS_MEMORY) // each, 1)


def workers_for(plan: Plan, size: int, most: int) -> int:
    """Choose how many of a build's workers share work of this many bytes, which has `most` pieces.

    It goes by the plan alone, since the command line and a DAG can take turns at one build.
    """
    local = plan.settings.runner.kind == "local"
    worthwhile = math.ceil(size / (_WORTH_A_PROCESS if local else _WORTH_A_CONTAINER))
    return max(min(plan.workers, worthwhile, most), 1)


def worker_count(cuts: Sequence[Cut], output: Output, runner: Runner, asked: int | None) -> int:
    """Choose the number of workers that convert some sources."""
    work = sum(cut.table.bytes + _FILE_COST for cut in cuts)
    return worker_count_for(work, sum(cut.units for cut in cuts), output, runner, asked)


def worker_count_for(work: int, pieces: int, output: Output, runner: Runner, asked: int | None) -> int:
    """Choose the number of workers: by default, as many as each get bytes of work worth their start-up."""
    if isinstance(runner, LocalRunner):
        worthwhile = min(usable_cores(), workers_in_memory(output), math.ceil(work / _WORTH_A_PROCESS))
    else:
        # An execution of Cloud Run cannot say how many of its tasks run at once.
        most = WORKERS_AT_ONCE if isinstance(runner, CloudRunRunner) else _MOST_CONTAINERS
        worthwhile = min(most, math.ceil(work / _WORTH_A_CONTAINER))
    return min(asked or runner.workers or worthwhile, pieces)


def deal(plan: Plan, recipe: Recipe, starts: Mapping[str, Starts] | None = None) -> list[Part]:
    """Give each worker a run of units, all about equally costly. `starts` is by source id."""
    costs = [(cut.table.bytes + _FILE_COST) / max(cut.units, 1) for cut in plan.cuts]
    total = sum(cost * cut.units for cost, cut in zip(costs, plan.cuts, strict=True))
    left = sum(cut.units for cut in plan.cuts)
    shares: list[dict[int, list[int]]] = [defaultdict(list) for _ in range(plan.workers)]
    worker, given = 0, 0.0
    for source, (cut, cost) in enumerate(zip(plan.cuts, costs, strict=True)):
        for unit in range(cut.units):
            full = given + cost / 2 > total * (worker + 1) / plan.workers or left < plan.workers - worker
            if full and shares[worker] and worker + 1 < plan.workers:
                worker += 1
            shares[worker][source].append(unit)
            given, left = given + cost, left - 1
    return [
        Part(
            recipe=recipe,
            tasks=tuple(_task(plan.cuts[source], units, starts or {}) for source, units in share.items()),
            max_rejects=plan.max_rejects,
        )
        for share in shares
    ]


def _task(cut: Cut, units: list[int], starts: Mapping[str, Starts]) -> Task:
    proven = starts.get(cut.table.file.id, {})
    own = {index: start for index, start in proven.items() if units[0] <= cut.unit_of(index) <= units[-1]}
    return Task(cut=cut, units=tuple(units), starts=own)


def store_round(build: Build, name: str, parts: Sequence[Document], sizes: Sequence[int], units: int) -> None:
    """Store a round's parts, and last its own document, so that whoever finds it finds every part."""
    if not parts:
        return
    folder = build.folder

    def store(path: str, document: Document) -> None:
        # An earlier attempt's may differ: files of duplicates or vocabularies get new names if written again.
        if not folder.create(path, document) and folder.find(path, type(document)) != document:
            folder.put(path, document)

    def store_part(index: int) -> None:
        store(build.worker_path(name, "parts", index), parts[index])

    list(folder.overlapped(store_part, range(len(parts))))
    summary = Round(
        name=name, workers=len(parts), units=units, bytes=sum(sizes), largest_part_bytes=max(sizes)
    )
    store(build.path(f"{name}.json"), summary)


def store_parts(build: Build, name: str, parts: Sequence[Part]) -> None:
    units = sum(len(task.units) for part in parts for task in part.tasks)
    store_round(build, name, parts, [part.bytes for part in parts], units)


def final_parts(plan: Plan, recipe: Recipe, starts: Mapping[str, Starts]) -> Iterator[Part]:
    """Give each worker's part as it should have been. Receipts spare the units that were right.

    `starts` has the accepted sources, by id.
    """
    for before, part in zip(deal(plan, plan.recipe), deal(plan, recipe, starts), strict=True):
        tasks = tuple(task for task in part.tasks if task.cut.table.file.id in starts)
        if tasks:
            yield before if part == before else part.but(tasks=tasks)


def parts_of(build: Build, settlement: Settlement) -> list[Part]:
    """Deal the accepted sources for one more pass, with all that the earlier ones found out."""
    starts: dict[str, Starts] = {key: {} for key in settlement.sources}
    corrected = build.folder.list(build.path("corrections/"))
    for cut in build.plan.cuts:
        if (path := build.correction_path(cut.table.file.id)) in corrected and cut.table.file.id in starts:
            starts[cut.table.file.id] = build.folder.get(path, Correction).starts

    def informed(task: Task) -> Task:
        key = task.cut.table.file.id
        found, results = settlement.duplicates.get(key, {}), settlement.results.get(key, {})
        return task.but(
            duplicates={unit: found[unit] for unit in task.units if unit in found},
            results={unit: results[unit] for unit in task.units if unit in results},
        )

    parts = final_parts(build.plan, settlement.recipe, starts)
    first_pass = build.folder.get(build.path(CHECKED), Settlement).recipe.key()
    return [part.but(tasks=tuple(map(informed, part.tasks)), first_pass=first_pass) for part in parts]
