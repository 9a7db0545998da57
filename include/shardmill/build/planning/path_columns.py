"""Makes columns of the partitions that uploads lie in, where the spec does not name `path_columns`."""

from collections.abc import Iterable

from shardmill.build.sense import Request
from shardmill.format.manifest import Manifest
from shardmill.format.sources import SourceFile
from shardmill.sources.listing import root_of
from shardmill.sources.partitions import partition_names
from shardmill.spec.spec import Spec
from shardmill.storage import absolute


def finds_partitions(spec: Spec, published: Manifest | None) -> bool:
    """Tell whether partitions become columns: in a new dataset, and from then on until they are named."""
    return not spec.names_path_columns and (published is None or published.resolved["finds_partitions"])


def with_partitions(spec: Spec, request: Request, files: Iterable[SourceFile]) -> Spec:
    """Add the partitions of some files to the spec's `path_columns`."""
    patterns = [absolute(pattern) for pattern in request.named or spec.source]
    partitioned = (file.uri for file in files if "=" in file.uri)
    names = (name for uri in partitioned for name in partition_names(uri, root_of(uri, patterns)))
    return spec.with_defaults(path_columns=tuple(dict.fromkeys((*spec.path_columns, *names))))
