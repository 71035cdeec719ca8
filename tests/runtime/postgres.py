"""A real Postgres on loopback, for tests that need queries to outlive their client."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg2
import pytest


class Server:
    def __init__(self, port):
        self.target = {
            "host": "127.0.0.1",
            "port": port,
            "user": "dbt",
            "password": "unused-word",
            "dbname": "postgres",
        }

    def sql(self, statement):
        with closing(psycopg2.connect(**self.target | {"user": "postgres"})) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def sleepers(self):
        return {pid for (pid,) in self.sql("select pid from pg_stat_activity where wait_event = 'PgSleep'")}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def serve(folder):
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        pytest.fail("Postgres's initdb is missing; install the postgresql package.")
    initdb = Path(initdb).resolve()
    # Postgres refuses to run as root.
    prefix = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
    subprocess.run([*prefix, initdb, "-NU", "postgres", "-A", "trust", folder], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["-D", folder, "-p", str(port), "-h", "127.0.0.1", "-k", "", "-F"]
    with subprocess.Popen([*prefix, initdb.with_name("postgres"), *options]) as process:
        try:
            ready = [initdb.with_name("pg_isready"), "-qh", "127.0.0.1", "-p", str(port), "-U", "postgres"]
            wait_for(lambda: subprocess.call(ready) == 0)
            server = Server(port)
            server.sql(
                "create role builder; create role dbt login in role builder; grant all on database postgres to builder"
            )
            yield server
        finally:
            process.send_signal(signal.SIGQUIT)
