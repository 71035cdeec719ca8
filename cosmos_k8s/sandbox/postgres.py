"""Postgres inside the cluster. It is both the warehouse and Airflow's database, and its data dies with the cluster."""

import os
import secrets
import sys
from contextlib import closing
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from cosmos_k8s.backends.local.environments import build_environment
from cosmos_k8s.sandbox.cluster import POSTGRES_PORT, Cluster
from cosmos_k8s.sandbox.system import Say, wait_for

NAMESPACE = "warehouse"
# As pods see it. The last dot spares each look-up a walk through the search domains.
HOST = f"postgres.{NAMESPACE}.svc.cluster.local."
DRIVERS = {"psycopg2": "psycopg2-binary", "asyncpg": "asyncpg"}
SETTINGS = ("fsync=off", "synchronous_commit=off", "full_page_writes=off", "max_connections=400")


def provide_drivers(say: Say) -> None:
    """Give this process and the Airflow that it starts the drivers that they lack, from the cache."""
    if missing := [package for module, package in DRIVERS.items() if not find_spec(module)]:
        say(f"Finding or installing {' and '.join(missing)}, in an environment of their own")
        packages = str(next(build_environment(missing, None).parents[1].glob("lib/*/site-packages")))
        sys.path.append(packages)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), packages]))


class Postgres:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._password_file = cluster.home / "postgres-password"

    @property
    def password(self) -> str:
        """The superuser's, whose name is postgres."""
        return self._password_file.read_text()

    @cached_property
    def port(self) -> int:
        """The port on 127.0.0.1, once the engine's network is joined."""
        return self.cluster.published_port(POSTGRES_PORT)

    def deploy(self) -> None:
        engine = self.cluster.engine
        if not engine.online:
            self.cluster.load(engine.postgres_image)
        self._password_file.write_text(secrets.token_hex(16))
        metadata = {"name": "postgres", "namespace": NAMESPACE, "labels": {"app": "postgres"}}
        container = {
            "name": "postgres",
            "image": engine.postgres_image,
            "args": ["postgres", *(f"--{setting}" for setting in SETTINGS)],
            "env": [{"name": "POSTGRES_PASSWORD", "value": self.password}, {"name": "PGDATA", "value": "/data/pg"}],
            "resources": {"requests": {"cpu": "100m"}},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }
        pod = {
            # On the node's network, where kind publishes the port.
            "hostNetwork": True,
            "automountServiceAccountToken": False,
            "containers": [container],
            "volumes": [{"name": "data", "emptyDir": {}}],
        }
        service = {"selector": metadata["labels"], "ports": [{"port": POSTGRES_PORT}]}
        self.cluster.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
            {
                "apiVersion": "apps/v1",
                "kind": "StatefulSet",
                "metadata": metadata,
                "spec": {
                    "serviceName": "postgres",
                    "selector": {"matchLabels": metadata["labels"]},
                    "template": {"metadata": {"labels": metadata["labels"]}, "spec": pod},
                },
            },
        )

    def wait(self) -> None:
        import psycopg2

        def answers() -> bool:
            try:
                return bool(self.sql("select 1"))
            except psycopg2.OperationalError:
                return False

        wait_for(answers, "Postgres to start in the cluster", timeout=300)

    def connect(self, database: str = "postgres") -> Any:
        import psycopg2

        connection = psycopg2.connect(
            host="127.0.0.1",
            port=self.port,
            user="postgres",
            password=self.password,
            dbname=database,
            connect_timeout=20,
        )
        connection.autocommit = True
        return connection

    def sql(self, statement: str, *values: object, database: str = "postgres") -> list[tuple[Any, ...]]:
        with closing(self.connect(database)) as connection, connection.cursor() as cursor:
            cursor.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []

    def create_warehouse(self, name: str, password: str) -> None:
        """Create an empty database, owned by an ordinary user of the same name."""
        self.sql(f'create role "{name}" login password %s', password)
        self.sql(f'create database "{name}" owner "{name}"')

    def drop(self, name: str) -> None:
        self.sql(f'drop database if exists "{name}" with (force)')
        self.sql(f'drop role if exists "{name}"')
