"""Short ways to make a profile, and to have a real dbt read it."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from cosmos_k8s.profiles.build import connection_profile
from cosmos_k8s.profiles.connection import make_connection
from cosmos_k8s.protocol.layout import PROFILE_DIR
from cosmos_k8s.settings.config import ProfileConfig

POSTGRES = {"conn_type": "postgres", "host": "db", "login": "ann", "password": "hunter2!", "schema": "shop"}


def profile_of(connection, args=None, **config):
    config = ProfileConfig(conn_id="warehouse", profile_args=args, **config)
    return connection_profile(make_connection("warehouse", **connection), config)


@contextmanager
def real_dbt(python):
    """Yield a function from a Profile to dbt's view of it. One process serves all calls, as dbt is slow to import."""
    command = [python, "-P", Path(__file__).with_name("dbt_side.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def load(profile):
            with tempfile.TemporaryDirectory() as folder:
                for name, content in profile.files.items():
                    moved = content.replace(PROFILE_DIR.encode(), folder.encode())
                    Path(folder, name).write_bytes(moved if name == "profiles.yml" else content)
                print(folder, file=process.stdin, flush=True)
                answer = json.loads(process.stdout.readline())
                assert "error" not in answer, answer["error"]
                for values in (answer["target"], answer["credentials"]):  # a key file stands for its bytes
                    paths = {key: path for key, path in values.items() if str(path).startswith(folder)}
                    values.update({key: Path(path).read_bytes() for key, path in paths.items()})
                return answer

        yield load
