"""A real Airflow from this Python environment, with its own home and port, tuned to react quickly on two cores."""

import base64
import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from cosmos_k8s.image.programs import tail
from cosmos_k8s.sandbox.postgres import Postgres
from cosmos_k8s.sandbox.system import SandboxError, locked

COMPONENTS = {
    "api-server": (),
    "scheduler": ("--skip-serve-logs",),
    "dag-processor": (),
    "triggerer": ("--skip-serve-logs",),
}
# Tasks and DAG parsers are forked from these two, so what they import is imported once and not every time.
FORKING = ("scheduler", "dag-processor")
SETTINGS = {
    "core.executor": "LocalExecutor",
    "core.parallelism": "4",
    "core.load_examples": "False",
    "core.dags_are_paused_at_creation": "False",
    "core.dag_discovery_safe_mode": "False",
    "core.min_serialized_dag_update_interval": "0",
    "core.hostname_callable": "socket.gethostname",
    "core.simple_auth_manager_users": "admin:admin",
    "api.host": "127.0.0.1",
    "scheduler.scheduler_idle_sleep_time": "0.4",
    "dag_processor.refresh_interval": "1",
    "dag_processor.bundle_refresh_check_interval": "1",
    # A file is still parsed again as soon as it changes.
    "dag_processor.min_file_process_interval": "86400",
    "dag_processor.print_stats_interval": "0",
    # A task learns from its heartbeat that it was marked failed.
    "workers.min_heartbeat_interval": "2",
    "workers.execution_api_timeout": "30",
    "logging.colored_console_log": "False",
}


class AirflowServer:
    """Everything about it is kept in `home`, so that another process can use it or end it."""

    def __init__(self, home: Path, python: Path = Path(sys.executable)) -> None:
        self.home = home
        self.python = python
        self.preload = "cosmos_k8s.airflow.dag"
        self.dags = home / "dags"
        self.kubeconfig = home / "kubeconfig"
        self._settings_file = home / "settings.json"
        self._passwords_file = home / "passwords.json"

    @property
    def settings(self) -> dict[str, str]:
        return dict(json.loads(self._settings_file.read_text()))

    @property
    def port(self) -> int:
        return int(self.settings["api.port"])

    @property
    def password(self) -> str:
        return str(json.loads(self._passwords_file.read_text())["admin"])

    def environment(self) -> dict[str, str]:
        """This process's environment, less whatever points at the user's own Airflow or clusters."""
        env = neutral_environment()
        for key, value in self.settings.items():
            env[f"AIRFLOW__{key.replace('.', '__').upper()}"] = value
        return env | {
            "AIRFLOW_HOME": str(self.home),
            "KUBECONFIG": os.devnull,  # the connection names ours, and the trigger refuses to be given two
            "PATH": f"{self.python.parent}:{env['PATH']}",
            "no_proxy": "*",
        }

    def configure(self, postgres: Postgres, database: str, settings: Mapping[str, str]) -> None:
        self.dags.mkdir(parents=True, exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        own = {
            "api.port": str(port),
            "api.secret_key": secrets.token_hex(16),
            "api_auth.jwt_secret": secrets.token_hex(32),
            "core.execution_api_server_url": f"http://127.0.0.1:{port}/execution/",
            "core.fernet_key": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
            "core.simple_auth_manager_passwords_file": str(self._passwords_file),
            "database.sql_alchemy_conn": _url(postgres, database),
        }
        self._settings_file.write_text(json.dumps({**SETTINGS, **own, **settings}))
        self._passwords_file.write_text(json.dumps({"admin": secrets.token_hex(8)}))
        migrated_copy(postgres, database, self.python)

    def write_dag(self, name: str, source: str) -> None:
        draft = self.home / f"{name}.draft"
        draft.write_text(source, encoding="utf-8")
        draft.replace(self.dags / name)

    def _spawn(self, name: str, arguments: Iterable[str]) -> None:
        code = (f"import {self.preload}; " if name in FORKING else "") + "from airflow.__main__ import main; main()"
        with (self.home / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                [self.python, "-c", code, name, *arguments],
                env=self.environment(),
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self.home / f"{name}.process").write_text(f"{process.pid} {psutil.Process(process.pid).create_time()}")

    def start(self, *components: str) -> None:
        """Start those of the components that are not running. It returns before they are ready."""
        for name in components:
            if not self.process(name):
                self._spawn(name, COMPONENTS[name])

    def process(self, name: str) -> psutil.Process | None:
        with suppress(FileNotFoundError, ValueError, psutil.Error):
            pid, started = (self.home / f"{name}.process").read_text().split()
            process = psutil.Process(int(pid))
            # The id alone may have passed to another process since.
            if abs(process.create_time() - float(started)) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def log(self, name: str) -> str:
        return tail((self.home / f"{name}.log").read_text(errors="replace"))

    def check(self) -> None:
        """Raise if a component that was started has ended."""
        for name in COMPONENTS:
            if (self.home / f"{name}.process").exists() and not self.process(name):
                raise SandboxError(f"Airflow's {name} has ended:\n{self.log(name)}")

    def stop(self, *components: str) -> None:
        """Kill the components, or all of them, with the tasks that they run."""
        for name in components or COMPONENTS:
            if process := self.process(name):
                kill([process, *process.children(recursive=True)])
            (self.home / f"{name}.process").unlink(missing_ok=True)


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def migrated_copy(postgres: Postgres, database: str, python: Path = Path(sys.executable)) -> None:
    """Create a database with Airflow's tables. Migrating takes seconds and copying does not, so it is done once."""
    template = f"template_airflow_{version('apache-airflow-core')}"
    with locked(f"{postgres.cluster.name}-template"), TemporaryDirectory() as home:
        if not postgres.sql("select 1 from pg_database where datname = %s", template):
            postgres.drop("migrating")
            postgres.sql("create database migrating")
            own = {"AIRFLOW_HOME": home, "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": _url(postgres, "migrating")}
            create_tables(neutral_environment() | own, python)
            postgres.sql(f'alter database migrating rename to "{template}"')
        postgres.drop(database)
        postgres.sql(f'create database "{database}" template "{template}"')


def create_tables(env: Mapping[str, str], python: Path = Path(sys.executable)) -> None:
    done = subprocess.run([python, "-m", "airflow", "db", "migrate"], env=env, capture_output=True, text=True)
    if done.returncode:
        raise SandboxError(f"Airflow could not create its tables:\n{tail(done.stdout + done.stderr)}")


def _url(postgres: Postgres, database: str) -> str:
    return f"postgresql+psycopg2://postgres:{postgres.password}@127.0.0.1:{postgres.port}/{database}"


def neutral_environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if not key.startswith(("AIRFLOW", "KUBERNETES_"))}
