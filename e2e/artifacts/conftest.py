"""An Airflow with the optional providers, which `make e2e` installs in build/extras, and the servers that they need."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Message

from cosmos_k8s.sandbox.deployment import Deployment
from cosmos_k8s.sandbox.system import locked
from e2e.harness import wait_for
from e2e.harness.airflow import Airflow
from e2e.harness.kube import Kube
from e2e.harness.warehouse import warehouses

BUILD = Path(__file__).parents[2] / "build"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Mailbox(Message):
    def __init__(self):
        super().__init__()
        self.port, self.texts = free_port(), {}

    def handle_message(self, message):
        parts = (part.get_payload(decode=True) for part in message.walk() if not part.is_multipart())
        self.texts[message["To"]] = b"".join(parts).decode()


@pytest.fixture(scope="package")
def mailbox(postgres):
    mailbox = Mailbox()
    server = Controller(mailbox, "127.0.0.1", mailbox.port, server_hostname="localhost")
    server.start()
    yield mailbox
    server.stop()


@pytest.fixture(scope="package")
def extras(postgres, mailbox):
    deployment = Deployment(postgres, f"run-extras{os.getpid()}", BUILD / "extras/bin/python")
    events = f'{{"type": "file", "log_file_path": "{deployment.server.home}/events.jsonl", "append": true}}'
    settings = {
        "openlineage.transport": events,
        "email.from_email": "airflow@example.com",
        "cosmos_k8s.artifact_store": str(deployment.server.home / "store"),
        "cosmos_k8s.sizes": '{"large": {"container_resources": {"requests": {"memory": "2Gi"}}}}',
    }
    with locked(deployment.name), ExitStack() as stack:
        stack.callback(deployment.remove)
        api = deployment.start("api-server", "scheduler", "dag-processor", settings=settings)
        plain = {"disable_tls": True, "disable_ssl": True, "from_email": "airflow@example.com"}
        api.set_connection("smtp_default", "smtp", plain, host="127.0.0.1", port=mailbox.port)
        yield deployment, api


@pytest.fixture
def airflow(extras, request):
    airflow = Airflow(*extras, request.node.name, request.config.getoption("--mode"))
    yield airflow
    airflow.close()


@pytest.fixture
def kube(extras, cluster):
    kube = Kube(cluster, extras[0].name)
    yield kube
    kube.close()


@pytest.fixture
def new_warehouse(extras, postgres):
    yield from warehouses(postgres, *extras)


class S3:
    """SeaweedFS on loopback, with one bucket and an Airflow connection to it."""

    def __init__(self, folder, api):
        self._folder, self._ports = folder, {name: free_port() for name in ("master", "volume", "filer", "s3")}
        self.endpoint = f"http://127.0.0.1:{self._ports['s3']}"
        extra = {"endpoint_url": self.endpoint, "region_name": "us-east-1"}
        api.set_connection("seaweed", "aws", extra, login="tester", password="open-sesame")

    @contextmanager
    def running(self):
        options = [f"-{name}.port={port}" for name, port in self._ports.items()]
        options += [f"-{name}.port.grpc={free_port()}" for name in self._ports]
        options += [f"-dir={self._folder}", "-ip=127.0.0.1", "-master.volumeSizeLimitMB=16", "-volume.max=50"]
        env = os.environ | {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "open-sesame"}
        with (self._folder / "log").open("ab") as log:
            command = [BUILD / "tools/bin/weed", "server", "-s3", *options]
            with subprocess.Popen(command, env=env, stdout=log, stderr=log) as server:
                try:
                    ready = "files.mkdirs('bucket', exist_ok=True); files.pipe('bucket/ready', b'.' * 9999)"
                    wait_for(lambda: not self._client(ready).returncode, "SeaweedFS to start", 90, 1)
                    yield
                finally:
                    server.kill()

    def download(self, path, folder):
        assert not self._client(f"files.get({path!r}, {str(folder)!r}, recursive=True)").returncode

    def _client(self, code):
        login = f"key='tester', secret='open-sesame', endpoint_url={self.endpoint!r}"
        return subprocess.run(
            [BUILD / "extras/bin/python", "-c", f"import s3fs; files = s3fs.S3FileSystem({login}); {code}"]
        )


@pytest.fixture
def s3(extras, tmp_path_factory):
    return S3(tmp_path_factory.mktemp("seaweed"), extras[1])
