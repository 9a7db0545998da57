import gzip
from random import Random

from shardmill.build.convert import convert
from shardmill.build.plan import plan
from shardmill.build.sense import Request
from shardmill.format.parts import Part
from shardmill.schema.specs import parse_spec
from tests.support.datasets import upload


def test_a_gzip_source_advances_by_its_stored_bytes(tmp_path):
    random = Random(0)
    text = "n,note\n" + "".join(f"{n},x{random.randbytes(100).hex()}{'z' * 300}\n" for n in range(100_000))
    source = upload(tmp_path, gzip.compress(text.encode(), 1), "a.csv.gz")
    build = plan(parse_spec({"destination": str(tmp_path / "dataset")}), Request(named=(str(source),)))
    sizes = []

    convert(
        build, build.folder.get(build.worker_path("convert", "parts", 0), Part), lambda _, n: sizes.append(n)
    )

    assert sum(sizes[: len(sizes) // 2]) < sum(sizes) == source.stat().st_size
    assert sum(sizes[: len(sizes) // 2]) > 0
