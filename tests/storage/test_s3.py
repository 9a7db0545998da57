"""What is particular to S3, on real servers. Faults are put in between boto3 and the server."""

import base64
import io
import json
import multiprocessing
import random
import re
import sys
import time
import zipfile
import zlib

import boto3
import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from awscrt import checksums
from boto3.s3.transfer import TransferConfig
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.exceptions import ConnectionClosedError
from urllib3 import HTTPResponse

import shardmill
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError, ProofError, StorageError, UnsafeStoreError, UsageError
from shardmill.maintenance.verify import verify
from shardmill.storage import s3_objects, s3_uploads, store_for
from shardmill.storage.checksums import OtherChecksum
from shardmill.storage.http import Host
from shardmill.storage.identity import Login, use_identity
from tests.support.builds import assert_whole, numbers
from tests.support.commands import command
from tests.support.datasets import convert
from tests.support.machine import wait_for
from tests.support.s3 import REGION, SOUND, located

pytestmark = pytest.mark.cloud
on_each_server = pytest.mark.parametrize("server", SOUND, indirect=True)

PART = 5 * 2**20
"""The least that S3 takes."""
TWO_PARTS = random.Random(0).randbytes(PART + 9)
UNCHECKED = "gave no checksum that could be used"


@pytest.fixture
def server(request, s3_server, monkeypatch):
    monkeypatch.setattr(s3_uploads, "PART", PART)
    return s3_server(getattr(request, "param", "minio"))


@pytest.fixture
def root(server):
    """A bucket that has been written to, so that a test's faults meet only its own writes."""
    root = server.new_bucket()
    store_for(root).put(f"{root}/first", b"")
    return root


@pytest.fixture
def once(root):
    """Has a function called at the next such event of the store's client. Each must have been called."""
    events, waiting, handlers = store_for(root).client().api.meta.events, [], []

    def once(event, act):
        def handler(**details):
            if handler in waiting:
                waiting.remove(handler)
                return act(**details)
            return None

        waiting.append(handler)
        handlers.append((event, handler))
        events.register(event, handler)

    yield once
    for event, handler in handlers:
        events.unregister(event, handler)
    assert not waiting


def answer(status, code):
    body = f"<Error><Code>{code}</Code></Error>".encode()
    return lambda request, **_: AWSResponse(
        request.url, status, {}, HTTPResponse(io.BytesIO(body), preload_content=False)
    )


def lose_reply(**_):
    raise ConnectionClosedError(endpoint_url="")


def unfinished_uploads(server, uri):
    bucket, key = located(uri).values()
    return server.client.list_multipart_uploads(Bucket=bucket, Prefix=key).get("Uploads", [])


@pytest.mark.parametrize(
    ("data", "event", "fault"),
    [
        (b"x", "before-send.s3.PutObject", answer(409, "ConditionalRequestConflict")),
        (b"x", "before-send.s3.PutObject", answer(503, "SlowDown")),
        (b"x", "after-call.s3.PutObject", lose_reply),
        (TWO_PARTS, "after-call.s3.UploadPart", lose_reply),
        (TWO_PARTS, "before-send.s3.CompleteMultipartUpload", answer(409, "ConditionalRequestConflict")),
        (TWO_PARTS, "after-call.s3.CompleteMultipartUpload", lose_reply),
    ],
    ids=range(6),
)
def test_a_create_outlasts_a_conflict_and_knows_its_own_write(server, root, once, data, event, fault):
    once(event, fault)
    assert store_for(root).create(f"{root}/a", data)
    assert server.get(f"{root}/a") == data
    assert unfinished_uploads(server, f"{root}/a") == []


def test_a_create_that_loses_after_a_conflict_says_so_and_leaves_no_parts(server, root, once):
    def rival_wins(**details):
        server.put(f"{root}/a", b"theirs")
        return answer(409, "ConditionalRequestConflict")(**details)

    once("before-send.s3.CompleteMultipartUpload", rival_wins)
    assert not store_for(root).create(f"{root}/a", TWO_PARTS)
    assert (server.get(f"{root}/a"), unfinished_uploads(server, f"{root}/a")) == (b"theirs", [])


def test_an_update_whose_reply_is_lost_is_made_once(server, root, once):
    once("after-call.s3.PutObject", lose_reply)
    store_for(root).update(f"{root}/first", lambda old: old + b"+")
    assert server.get(f"{root}/first") == b"+"


@on_each_server
def test_an_update_does_not_bring_back_what_was_deleted_meanwhile(server, root):
    def change(old):
        server.client.delete_object(**located(f"{root}/first"))
        return b"new" if old is None else b"stale"

    store_for(root).update(f"{root}/first", change)
    assert server.get(f"{root}/first") == b"new"


@on_each_server
def test_bytes_that_are_damaged_on_the_way_up_are_sent_again(server, root, once):
    once("before-parameter-build.s3.PutObject", lambda params, **_: params.update(Body=b"wrong"))
    store_for(root).put(f"{root}/a", b"right")
    assert server.get(f"{root}/a") == b"right"


@pytest.fixture
def garble(monkeypatch):
    """Turns each 7 into an 8 in the downloads of a name, or in so many of them."""
    get = Host.get

    def garble(name, times=10**6):
        turns = iter(range(times))

        def garbled(host, target, *others):
            reply = get(host, target, *others)
            if target.endswith(name) and next(turns, None) is not None:
                return reply._replace(content=reply.content.replace(b"7", b"8"))
            return reply

        monkeypatch.setattr(Host, "get", garbled)

    return garble


@on_each_server
def test_a_whole_object_that_is_damaged_on_the_way_down_is_fetched_again(root, garble):
    store_for(root).put(f"{root}/a", b"7")
    garble("/a", times=1)
    assert store_for(root).read(f"{root}/a") == b"7"


CSV = numbers(0, 10).encode()
LONG = b"n,v\n" + b"".join(b"%d,a7%s\n" % (n, b"x" * 9000) for n in range(1300))
"""Over two of the least parts, and over the 8 MiB from which boto3 uploads in parts."""


def upload(uri, data, algorithm=None):
    """Upload with boto3's defaults, as `upload_file` does on all but a few kinds of machine."""
    extra = {"ChecksumAlgorithm": algorithm} if algorithm else {}
    config = TransferConfig(preferred_transfer_client="classic")
    boto3.Session().client("s3").upload_fileobj(
        io.BytesIO(data), *located(uri).values(), extra, Config=config
    )


def upload_in_parts(server, uri, parts):
    begun = server.client.create_multipart_upload(**located(uri), ChecksumAlgorithm="CRC32")
    session, sent = {**located(uri), "UploadId": begun["UploadId"]}, []
    for number, part in enumerate(parts, 1):
        stated = {
            "PartNumber": number,
            "ChecksumCRC32": base64.b64encode(zlib.crc32(part).to_bytes(4)).decode(),
        }
        sent.append({"ETag": server.client.upload_part(**session, **stated, Body=part)["ETag"], **stated})
    server.client.complete_multipart_upload(**session, MultipartUpload={"Parts": sent})


@pytest.fixture
def assert_proven(tmp_path, monkeypatch):
    """Converts a file as it is, and then while its last "a7" arrives as "a8"."""
    read = s3_objects.S3Store.read

    def assert_proven(uri, data, sources=None, **settings):
        dataset = convert(tmp_path, sources or uri, **settings)
        assert UNCHECKED not in dataset.notes
        at = data.rindex(b"a7") + 1
        damaged = data[:at] + b"8" + data[at + 1 :]

        def garbled(store, name, start=0, stop=None, generation=None):
            found = read(store, name, start, stop, generation)
            return damaged[start:stop] if name == uri else found

        monkeypatch.setattr(s3_objects.S3Store, "read", garbled)
        with pytest.raises(ProofError, match="do not have its checksum"):
            convert(tmp_path / "again", sources or uri, **settings)
        return shardmill.load(dataset.uri)

    return assert_proven


@pytest.mark.parametrize("data", [b"n,v\n1,a7\n", LONG], ids=["at once", "in parts"])
@pytest.mark.parametrize("algorithm", [None, "CRC32C", "CRC64NVME"])
def test_a_source_is_proven_by_the_crc_that_it_has(root, assert_proven, data, algorithm):
    upload(f"{root}/a.csv", data, algorithm)
    dataset = assert_proven(f"{root}/a.csv", data, range_size=3_000_001)
    (source,) = dataset.manifest.read_sources()
    assert (source.crc32c, source.other_checksum) == (google_crc32c.value(data), None)


def test_parts_may_differ_in_size_and_be_listed_in_pages(server, root, once, assert_proven):
    upload_in_parts(server, f"{root}/a.csv", [LONG[:PART], LONG[PART : 2 * PART + 1], LONG[2 * PART + 1 :]])
    once("before-parameter-build.s3.GetObjectAttributes", lambda params, **_: params.update(MaxParts=2))
    assert_proven(f"{root}/a.csv", LONG, range_size=3_000_001)


def zipped(text):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("in.csv", text)
        archive.comment = b"a7"  # which has no checksum of its own
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "settings"),
    [
        ("header.csv", b"n,a7\n1,2\n", {}),
        ("footer.csv", b"n,v\n1,2\n3,4\nmade by a7\n", {"csv": {"skip_footer": 1}}),
        ("a.jsonl", b'\xef\xbb\xbf{"v": "x"}\n{"v": "y"}\n{"v": "a7"}\n', {"range_size": 12}),
        ("streamed.zip", zipped(CSV), {}),
        ("unpacked.zip", zipped(numbers(0, 2000)), {"output": {"shard_size": 1000}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_byte_of_every_kind_of_text_is_proven(server, root, assert_proven, name, data, settings):
    upload_in_parts(server, f"{root}/{name}", [data])
    assert_proven(f"{root}/{name}", data, **settings)


def test_parquet_that_planning_reads_whole_is_checked(root, assert_proven):
    pq.write_table(pa.table({"v": ["a7"]}), file := io.BytesIO(), compression="none", write_statistics=False)
    upload(f"{root}/a.parquet", file.getvalue())
    assert_proven(f"{root}/a.parquet", file.getvalue())


def test_a_lookup_table_is_proven(root, assert_proven):
    upload(f"{root}/names.csv", table := b"n,name\n0,a7\n", "CRC64NVME")
    lookups = {"of": {"source": f"{root}/names.csv", "key": ["n"]}}
    assert_proven(f"{root}/names.csv", table, numbers(0, 3), lookups=lookups)


def test_a_file_of_blank_lines_has_its_checksum(tmp_path, root):
    for name, data in {"a.csv": CSV, "blank.csv": b"\n\n", "empty.csv": b""}.items():
        upload(f"{root}/{name}", data)
    assert_whole(convert(tmp_path, f"{root}/*.csv").uri, list(range(10)))


@on_each_server
def test_files_with_no_usable_crc_are_named_in_a_note(tmp_path, server, root):
    server.put(f"{root}/md5.csv", b"n,v\n-1,x\n")
    upload(f"{root}/sha.csv", b"n,v\n-2,x\n", "SHA256")
    upload(f"{root}/parts", LONG, "CRC32C")
    server.client.copy_object(**located(f"{root}/copy.csv"), CopySource=located(f"{root}/parts"))
    server.put(f"{root}/names", b"n,name\n0,zero\n")
    dataset = convert(tmp_path, f"{root}/*.csv", lookups={"of": {"source": f"{root}/names", "key": ["n"]}})
    for name in ("md5.csv", "sha.csv", "copy.csv", "names"):
        assert re.search(rf"{root}/{name}[^\n]*: the bucket {UNCHECKED}", dataset.notes)


def test_the_note_is_given_once_for_each_run_of_unchecked_uploads(tmp_path, server, root):
    lookups, has_crc, noted = {"of": {"source": f"{root}/names", "key": ["n"]}}, [0, 0, 1, 0, 0], []
    for n, checked in enumerate(has_crc):
        put = upload if checked else server.put
        put(f"{root}/{n}.csv", numbers(n, n + 1).encode())
        put(f"{root}/names", b"n,name\n%d,x\n" % n)
        manifest = convert(tmp_path, f"{root}/{n}.csv", lookups=lookups).manifest
        noted.append(sum(UNCHECKED in note for note in manifest.notes))
    assert noted == [2, 0, 0, 2, 0]  # for the source, and for the table
    marked = {source.uri for source in manifest.read_sources() if source.unchecked}
    assert marked == {f"{root}/{n}.csv" for n in (0, 1, 3, 4)}


@pytest.mark.parametrize("server", ["garage"], indirect=True)
def test_a_server_that_cannot_list_parts_can_still_hold_sources(tmp_path, server):
    upload(uri := f"{server.new_bucket()}/a.csv", LONG)
    assert store_for(uri)._part_sizes(uri) == []  # it answers with the object
    assert UNCHECKED in convert(tmp_path, uri).notes


def test_a_source_whose_parts_may_not_be_asked_about_gets_a_note(tmp_path, server, root):
    upload_in_parts(server, f"{root}/a.csv", [CSV])
    with use_identity(lambda _scheme: None):  # a new client
        events = store_for(root).client().api.meta.events
        events.register("before-send.s3.GetObjectAttributes", answer(403, "AccessDenied"))
        assert UNCHECKED in convert(tmp_path, f"{root}/a.csv").notes


@pytest.mark.parametrize("algorithm", ["crc32", "crc32c", "crc64nvme"])
def test_shares_hold_for_terabytes(algorithm):
    """The share of the first bytes is worked out by the CRC's definition, as a product of polynomials."""
    bits, polynomial = {"crc32": (32, 0xEDB88320), "crc32c": (32, 0x82F63B78)}.get(
        algorithm, (64, 0x9A6C9329AC4BC9B5)
    )

    def times(a, b):
        product = 0
        for bit in reversed(range(bits)):
            product ^= b * (a >> bit & 1)
            b = b >> 1 ^ polynomial * (b & 1)
        return product

    following, share, power = 5 * 10**12 + 1, getattr(checksums, algorithm)(b"abc"), 1 << bits - 9
    for bit in range(following.bit_length()):
        share, power = times(share, power) if following >> bit & 1 else share, times(power, power)
    assert OtherChecksum(algorithm, 0, ((3 + following, 1),)).share(0, b"abc") == share % 2**63


def in_the_next_second():
    second = int(time.time())
    wait_for(lambda: time.time() > second + 1.05, "the clock", every=0.05)


@on_each_server
def test_uploads_are_told_apart_by_their_bytes_and_by_their_time(server, root):
    spec = {"source": f"{root}/in/*.csv", "destination": f"{root}/d", "sense": {"marker": "_DONE"}}
    for name, content in {"in/": b"", "in/a.csv": numbers(0, 2).encode(), "in/_DONE": b""}.items():
        server.put(f"{root}/{name}", content)
    shardmill.convert(spec=spec)
    for name, content in {"in/a.csv": numbers(2, 4).encode(), "in/_DONE": b""}.items():  # of the same size
        server.put(f"{root}/{name}", content)
    shardmill.convert(spec=spec)
    assert_whole(f"{root}/d", [2, 3])
    server.put(f"{root}/in/b.csv", numbers(4, 5).encode())
    shardmill.convert(f"{root}/in/b.csv", spec=spec)
    shardmill.remove(f"{root}/d", f"{root}/in/a.csv")
    shardmill.convert(spec=spec)
    assert_whole(f"{root}/d", [4])
    in_the_next_second()
    for name, content in {"in/a.csv": numbers(2, 4).encode(), "in/_DONE": b""}.items():
        server.put(f"{root}/{name}", content)
    shardmill.convert(spec=spec)
    assert_whole(f"{root}/d", [2, 3, 4])


@on_each_server
@pytest.mark.parametrize("marker", [None, "in/"])
def test_a_folder_in_a_versioned_bucket_is_not_taken_for_an_empty_file(tmp_path, server, root, marker):
    server.client.put_bucket_versioning(
        Bucket=located(root)["Bucket"], VersioningConfiguration={"Status": "Enabled"}
    )
    if marker:
        server.put(f"{root}/{marker}", b"", ContentType="text/plain")
    server.put(f"{root}/in/a.csv", CSV)
    assert store_for(root).stat(f"{root}/in") is None
    assert store_for(root).stat(f"{root}/first").size == 0  # which is older than the versioning
    assert_whole(convert(tmp_path, f"{root}/in", destination=f"{root}/d").uri, list(range(10)))


def test_a_moved_file_with_no_checksum_is_known_as_a_copy(tmp_path, server, root):
    pq.write_table(pa.table({"n": [1, 2]}), file := io.BytesIO())
    server.put(f"{root}/a.parquet", file.getvalue())
    convert(tmp_path, f"{root}/a.parquet")
    in_the_next_second()
    server.client.copy_object(**located(f"{root}/b.parquet"), CopySource=located(f"{root}/a.parquet"))
    server.client.delete_object(**located(f"{root}/a.parquet"))
    with pytest.raises(DataError, match=r"b\.parquet is a copy of"):
        convert(tmp_path, f"{root}/b.parquet")


@on_each_server
def test_a_dataset_lives_its_whole_life_there_with_sources_in_other_stores(tmp_path, server, root, bucket):
    dataset = f"{root}/d"
    bucket.put("gs://uploads/a.csv", numbers(0, 500).encode())
    server.put(
        f"{root}/b c+d.csv", zlib.compress(numbers(500, 900).encode(), wbits=31), ContentEncoding="gzip"
    )
    convert(tmp_path, ["gs://uploads/a.csv", f"{root}/b c+d.csv", numbers(900, 1000)], destination=dataset)
    shardmill.compact(dataset)
    shardmill.tag(dataset, "kept")
    shardmill.gc(dataset, keep=1, grace=0)
    verify(Folder(dataset), deep=True)
    data = shardmill.load(dataset, version="kept")
    batches = data.batches(batch_size=64, columns=["n"], epochs=1)
    assert sorted(np.concatenate([batch["n"] for batch in batches])) == list(range(1000))
    assert sorted(data.to_arrow()["n"].to_pylist()) == list(range(1000))
    shardmill.export(dataset, to=f"{root}/out", format="parquet")
    (part,) = server.keys(f"{root}/out/train/")
    assert sorted(pq.read_table(io.BytesIO(server.get(f"{root}/{part}")))["n"].to_pylist()) == list(
        range(1000)
    )
    assert not [key for key in server.keys(f"{root}/") if key.endswith(".tmp")]


def test_a_lookup_table_can_be_there(tmp_path, server, root):
    server.put(f"{root}/names.csv", b"n,name\n0,zero\n1,one\n")
    lookups = {"of": {"source": f"{root}/names.csv", "key": ["n"]}}
    dataset = convert(tmp_path, numbers(0, 3), destination=f"{root}/d", lookups=lookups)
    assert {row["n"]: row["of_name"] for row in dataset.rows()} == {0: "zero", 1: "one", 2: None}
    served = shardmill.load(dataset.uri).parse_records([{"n": 1, "v": "x"}], columns=["of_name"])
    assert list(served["of_name"]) in (["one"], [b"one"])


def test_the_frameworks_readers_read_from_it(tmp_path, root, torch):
    data = shardmill.load(convert(tmp_path, numbers(0, 300), destination=f"{root}/d").uri)
    options = {"batch_size": 32, "columns": ["n"], "shuffle": True}
    for batches in (data.torch_loader(**options, num_workers=2), data.tf_dataset(**options)):
        assert sorted(np.concatenate([batch["n"].numpy() for batch in batches])) == list(range(300))


def test_a_bucket_in_another_region_than_the_settings_say_is_followed_there(root, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    with use_identity(lambda _scheme: None):  # a new client
        store = store_for(root)
        assert store.read(f"{root}/first") == b""
        assert store.create(f"{root}/second", b"x")


def test_a_bucket_is_reached_as_on_amazon_by_its_host_name_and_with_a_roles_keys(server, root):
    """The server is also named as the proxy, so that no host name is looked up."""
    roles = boto3.Session().client("sts", endpoint_url=server.endpoint)
    keys = roles.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="test")["Credentials"]
    session = boto3.Session(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"])
    config = Config(s3={"addressing_style": "virtual"}, proxies={"http": server.endpoint})
    login = Login(session, server.endpoint.replace("127.0.0.1", "localhost"), config=config)
    with use_identity(lambda _scheme: login):
        store = store_for(root)
        assert store.create(f"{root}/a b/é", b"0123")
        assert store.read(f"{root}/a b/é", 1, 3, store.stat(f"{root}/a b/é").generation) == b"12"
    assert server.get(f"{root}/a b/é") == b"0123"


@pytest.mark.parametrize("endpoint", ["http://localhost:80", "http://LocalHost:9000"])
def test_an_endpoint_may_have_capitals_or_the_usual_port(server, root, endpoint):
    """Every request goes to the server, which is named as the proxy."""
    login = Login(boto3.Session(), endpoint, config=Config(proxies={"http": server.endpoint}))
    with use_identity(lambda _scheme: login):
        assert store_for(root).read(f"{root}/first") == b""


def test_a_forked_process_has_connections_of_its_own(root):
    store = store_for(root)
    store.put(f"{root}/a", b"0123456789")
    parents = store.client()

    def read_on():
        assert all(store.read(f"{root}/a", at % 10, at % 10 + 1) == b"%d" % (at % 10) for at in range(100))

    def child():
        assert store.client() is not parents
        read_on()

    read_on()
    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    read_on()
    process.join()
    assert process.exitcode == 0


@pytest.fixture
def spec_file(tmp_path, server):
    root = server.new_bucket()
    server.put(f"{root}/a.csv", CSV)
    (path := tmp_path / "spec.yaml").write_text(
        json.dumps({"source": f"{root}/a.csv", "destination": f"{root}/d"})
    )
    yield path
    assert server.keys(f"{root}/") == ["a.csv"]


@on_each_server
def test_the_doctor_passes_a_sound_server(spec_file):
    assert "ok       Worker: race: Of 4 writers" in command("doctor", spec_file)


@pytest.mark.parametrize("server", ["garage"], indirect=True)
def test_a_server_that_ignores_conditions_is_given_no_data_but_can_hold_sources(tmp_path, spec_file):
    spec = json.loads(spec_file.read_text())
    assert "FAILED   Write: " in command("doctor", spec_file, status=65)
    assert "does not obey conditional writes" in command("convert", "--spec", spec_file, status=65)
    dataset = convert(tmp_path, spec["source"])
    assert_whole(dataset.uri, list(range(10)))
    with pytest.raises(UnsafeStoreError):
        shardmill.export(dataset.uri, to=spec["destination"], format="parquet")


@pytest.mark.parametrize("server", ["garage"], indirect=True)
def test_the_doctors_race_finds_what_single_writes_would_not(spec_file, monkeypatch):
    monkeypatch.setattr(s3_objects.S3Store, "_try_out", lambda *_: True)
    monkeypatch.setattr("shardmill.cli.doctor._run_worker", lambda *_: None)
    assert "FAILED   Race: 4 of 4 writers" in command("doctor", spec_file, status=65)


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "Check the keys"),
        ({"AWS_SECRET_ACCESS_KEY": "", "AWS_ACCESS_KEY_ID": ""}, "Set AWS_PROFILE"),
        ({"AWS_PROFILE": "absent"}, "ProfileNotFound"),
    ],
)
def test_a_wrong_identity_is_explained_at_once_and_not_shown(root, monkeypatch, variables, advice):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    store = store_for(root)
    for act in (store.stat, store.read, lambda uri: store.put(uri, b""), lambda uri: list(store.list(uri))):
        with pytest.raises(StorageError, match=advice) as caught:
            act(f"{root}/first")
        assert "wrong-secret" not in str(caught.value)
        assert "retries" not in str(caught.value)


@on_each_server
@pytest.mark.parametrize("folder", ["/d", "a\\d", "data.csv", "data.csv/d"])
def test_a_folder_that_would_be_renamed_or_would_hide_a_file_is_refused(tmp_path, server, root, folder):
    server.put(f"{root}/data.csv", CSV)
    with pytest.raises(UnsafeStoreError, match=r"Choose a(nother)? folder"):
        convert(tmp_path, numbers(0, 1), destination=f"{root}/{folder}")
    assert server.keys(f"{root}/") == ["data.csv", "first"]


@pytest.mark.parametrize("server", ["garage"], indirect=True)
def test_a_server_that_does_not_tell_its_region_has_the_setting_named(server, monkeypatch):
    server.put(uri := f"{server.new_bucket()}/a", b"x")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    with pytest.raises(StorageError, match="set AWS_DEFAULT_REGION"):
        store_for(uri).read(uri)
    monkeypatch.setenv("AWS_DEFAULT_REGION", REGION)
    assert store_for(uri).read(uri) == b"x"


def test_a_missing_bucket_is_named(tmp_path, server):
    with pytest.raises(StorageError, match="Check the bucket's name"):
        convert(tmp_path, numbers(0, 1), destination="s3://no-such-bucket/d")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "shardmill.storage.s3_client")
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(UsageError, match=r'pip install "shardmill\[s3\]"'):
        shardmill.load("s3://datasets/d")
