"""Running a build one step at a time."""

from shardmill.build.plan import plan
from shardmill.build.sense import Request
from shardmill.build.stages import STAGES, Step
from shardmill.build.workers.local import run_locally
from shardmill.catalog.folder import Folder
from shardmill.format.manifest import Manifest
from shardmill.maintenance.verify import verify
from shardmill.schema.specs import parse_spec
from tests.support.datasets import Converted


def numbers(start, stop):
    return "n,v\n" + "".join(f"{n},value {n}\n" for n in range(start, stop))


def assert_whole(uri, *versions):
    """Both ways of finding the newest version give one of these lists of numbers."""
    folder = Folder(uri)
    for manifest in (verify(folder, deep=True), folder.get("latest.json", Manifest)):
        assert sorted(Converted(uri, manifest).column("n")) in versions


def planned(source, destination, request=None, **settings):
    spec = parse_spec({**settings, "destination": str(destination)})
    return plan(spec, Request(named=(str(source),), **request or {}))


def converted(build):
    """Everything up to validation."""
    for stage in STAGES[:-1]:
        if isinstance(stage, Step):
            stage.run(build)
        elif stage.when.of_plan(build.plan):
            run_locally(build, stage.name)
    return build


def proven(source, destination, request=None, **settings):
    build = converted(planned(source, destination, request, **settings))
    STAGES[-1].run(build)
    return build
