"""Stops and retries with real adapters whose drivers are pure Python. `make adapters` installs them and runs this.

Postgres stands in for Redshift, and a small server for BigQuery's jobs API.
"""

import json
import re
import signal
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.profiles.check_adapters import ADAPTERS
from tests.runtime.test_cancel import OPERATION, SINCE, TASK, WAIT, connect, send

NOTHING = {"macros/wait.sql": "{% macro wait() %}{% endmacro %}"}


@contextmanager
def listening(handler):
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "run this where there is no route out"
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture
def redshift(project, postgres):
    def as_local_version(found):
        return b"%s+%s\0" % (found[1], b"x" * len(found[2]))

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                # The driver cannot read a packager's note after the server's version.
                sink.sendall(re.sub(rb"(server_version\0[\d.]+) (.*?)\0", as_local_version, data))
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(65536)  # the startup message, which has parameters that Postgres refuses
            startup = b"\0\3\0\0user\0dbt\0database\0postgres\0\0"
            with socket.create_connection(("127.0.0.1", postgres.target["port"])) as server:
                server.sendall((len(startup) + 4).to_bytes(4) + startup)
                threading.Thread(target=copy, args=(server, self.request), daemon=True).start()
                copy(self.request, server)

    postgres.sql(
        "create or replace view sys_query_history as select pid as session_id, query as query_text, "
        "replace(state, 'active', 'running') as status from pg_stat_activity; grant select on sys_query_history to dbt"
    )
    with listening(Proxy) as port:
        project.python = ADAPTERS / "redshift/bin/python"
        connect(project, type="redshift", sslmode="disable", **postgres.target | {"port": port})
        yield postgres.sleepers
    postgres.sql("select pg_terminate_backend(pid, 5000) from pg_stat_activity where usename = 'dbt'")


@pytest.fixture
def bigquery(project):
    running = {}

    class Jobs(BaseHTTPRequestHandler):
        def answer(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            query, (kind, *rest) = dict(parse_qsl(url.query)), url.path.split("/")[5:]
            status, reply = 200, {}
            if not rest and self.command == "POST":
                reply = json.loads(body) | {"status": {"state": "RUNNING"}}
                reply["jobReference"]["location"] = "asia-east1"
                running[reply["jobReference"]["jobId"]] = reply
            elif not rest:
                reply = {"jobs": list(running.values()) if query["stateFilter"] == "running" else []}
            elif query.get("location") != "asia-east1" or rest[0] not in running:
                status, reply = 404, {"error": {"message": "Not found: Job"}}
            elif rest[-1] == "cancel":
                reply = {"job": running.pop(rest[0])}
            else:
                threading.Event().wait(0.2)
                reply = running.get(rest[0], {}) if kind == "jobs" else {"jobComplete": False}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST = answer

    with listening(Jobs) as port:
        project.python = ADAPTERS / "bigquery/bin/python"
        login = {"method": "oauth-secrets", "token": "unused-word", "api_endpoint": f"http://127.0.0.1:{port}"}
        connect(project, type="bigquery", database="p", **login)
        yield running.keys


@pytest.fixture(params=["redshift", "bigquery"])
def running(request, project):
    project.write(WAIT)
    return request.getfixturevalue(request.param)


def test_a_stop_ends_a_macros_query(project, running):
    report = project.run(OPERATION, trace=TASK, meanwhile=send(signal.SIGTERM, running))
    assert not running()
    assert report.end.stopped and report.end.queries_ended


def test_a_retry_ends_the_query_of_a_killed_job(project, running):
    project.run(OPERATION, trace=TASK, meanwhile=send(signal.SIGKILL, running))
    assert running()
    project.write(NOTHING)
    assert project.run(OPERATION, trace=TASK, unconfirmed_since=SINCE).end.exit_code == 0, project.log
    assert not running()
