"""Real S3 servers on loopback, with their telemetry and update checks off."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from examples.local_airflow import free_port
from tests.support.machine import program, wait_for

REGION = "test-region"
SOUND = ("minio", "seaweedfs")
"""The servers that obey conditional writes. Garage does not."""
on_s3_too = pytest.mark.parametrize("place", ["folder", "bucket", *SOUND], indirect=True)


@dataclass
class Server:
    endpoint: str
    key: str
    secret: str
    certificate: Path | None = None

    def env(self):
        """All that boto3 needs to reach it."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            **({"AWS_CA_BUNDLE": str(self.certificate)} if self.certificate else {}),
        }

    def connection(self):
        """Airflow's, as JSON."""
        extra = {"endpoint_url": self.endpoint, "region_name": REGION}
        return json.dumps({"conn_type": "aws", "login": self.key, "password": self.secret, "extra": extra})

    @cached_property
    def client(self):
        """Another program's client, which puts and inspects objects."""
        return boto3.Session(self.key, self.secret, region_name=REGION).client(
            "s3",
            endpoint_url=self.endpoint,
            verify=self.certificate and str(self.certificate),
            config=Config(retries={"total_max_attempts": 1}, request_checksum_calculation="when_required"),
        )

    def new_bucket(self):
        """Make an empty bucket, and give its URI."""
        name = f"b{secrets.token_hex(6)}"
        self.client.create_bucket(Bucket=name)
        return f"s3://{name}"

    def put(self, uri, data, **options):
        return self.client.put_object(**located(uri), Body=data, **options)

    def get(self, uri):
        return self.client.get_object(**located(uri))["Body"].read()

    def keys(self, uri):
        bucket, prefix = located(uri).values()
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", ())]

    def stores(self):
        with suppress(BotoCoreError, ClientError):
            return self.put(f"{self.new_bucket()}/first", b"x")


def located(uri):
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _new_server(port, certificate=None):
    """Make up a server's address and keys, in the form that Garage insists on."""
    endpoint = f"{'https' if certificate else 'http'}://127.0.0.1:{port}"
    return Server(endpoint, f"GK{secrets.token_hex(12)}", secrets.token_hex(32), certificate)


@contextmanager
def _process(folder, command, **env):
    with (folder / "server.log").open("w") as log:
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), **env}
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def _ready(server, folder):
    wait_for(server.stores, f"the S3 server (its log is in {folder})")
    return server


@contextmanager
def minio(folder):
    """It serves TLS if the folder has `public.crt` and `private.key`."""
    port, certificate = free_port(), folder / "public.crt"
    server = _new_server(port, certificate if certificate.exists() else None)
    command = [program("minio"), "server", f"--address=127.0.0.1:{port}", f"--certs-dir={folder}", "data"]
    quiet = {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
    keys = {"MINIO_ROOT_USER": server.key, "MINIO_ROOT_PASSWORD": server.secret}
    site = {"MINIO_SITE_REGION": REGION, "MINIO_DOMAIN": "localhost", "MINIO_CI_CD": "on"}
    with _process(folder, command, **quiet, **keys, **site):
        yield _ready(server, folder)


@contextmanager
def seaweedfs(folder):
    roles = ("master", "volume", "filer", "s3")
    ports = {f"{role}.port{kind}": free_port() for role in roles for kind in ("", ".grpc")}
    server = _new_server(ports["s3.port"])
    flags = {
        **ports,
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 1000,  # each bucket takes volumes of its own
        "volume.minFreeSpace": 0,
        "s3": "true",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    command = [program("weed"), "server", *(f"-{flag}={value}" for flag, value in flags.items())]
    with _process(folder, command, AWS_ACCESS_KEY_ID=server.key, AWS_SECRET_ACCESS_KEY=server.secret):
        yield _ready(server, folder)
    for role in roles:  # no flag moves these
        Path(f"/tmp/seaweedfs-{role}-grpc-{ports[f'{role}.port.grpc']}.sock").unlink(missing_ok=True)


@contextmanager
def garage(folder):
    port, peer = free_port(), f"127.0.0.1:{free_port()}"
    server = _new_server(port)
    (folder / "garage.toml").write_text(
        f"""
        metadata_dir = "{folder}/meta"
        data_dir = "{folder}/data"
        db_engine = "sqlite"
        replication_factor = 1
        rpc_bind_addr = "{peer}"
        rpc_public_addr = "{peer}"
        rpc_secret = "{secrets.token_hex(32)}"
        [s3_api]
        s3_region = "{REGION}"
        api_bind_addr = "127.0.0.1:{port}"
        """
    )
    command = [program("garage"), "--config", str(folder / "garage.toml")]

    def tell(*words, check=True):
        return subprocess.run([*command, *words], capture_output=True, text=True, check=check)

    with _process(folder, [*command, "server"]):
        wait_for(lambda: tell("status", check=False).returncode == 0, f"Garage (its log is in {folder})")
        node = tell("node", "id", "--quiet").stdout.partition("@")[0]
        tell("layout", "assign", "--zone=here", "--capacity=1G", node)
        tell("layout", "apply", "--version=1")
        tell("key", "import", "--yes", server.key, server.secret)
        tell("key", "allow", "--create-bucket", server.key)
        yield _ready(server, folder)


@pytest.fixture(scope="session")
def s3_servers(tmp_path_factory):
    """Finds a server by its name. Each is started at its first use."""
    with ExitStack() as stack:
        kinds = {kind.__name__: kind for kind in (minio, seaweedfs, garage)}
        yield cache(lambda name: stack.enter_context(kinds[name](tmp_path_factory.mktemp(name))))


@pytest.fixture
def s3_server(s3_servers, monkeypatch):
    """Finds a server by its name, and makes it the one that boto3's settings lead to."""

    def s3_server(name):
        for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
            monkeypatch.delenv(variable)
        for variable, value in s3_servers(name).env().items():
            monkeypatch.setenv(variable, value)
        return s3_servers(name)

    return s3_server
