"""An empty Postgres database with its own user and Airflow connection."""

import secrets
import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from cosmos_k8s.sandbox.postgres import HOST
from e2e.harness.dbt import dbt

RELATIONS = """
select table_schema, table_name, table_type, array_agg(column_name::text || ' ' || data_type order by ordinal_position)
from information_schema.tables join information_schema.columns using (table_schema, table_name)
where table_schema not in ('pg_catalog', 'information_schema') group by 1, 2, 3
"""


def warehouses(postgres, deployment, api):
    """For a fixture: yield a function that makes them, and drop them afterwards."""
    made = []

    def make(password=None):
        name = f"{deployment.name}_{secrets.token_hex(3)}"
        made.append(Warehouse(postgres, api, name, password or secrets.token_hex(8)))
        return made[-1]

    yield make
    for warehouse in made:
        postgres.drop(warehouse.name)


class Warehouse:
    """`name` is that of the database, of its owner and of the connection."""

    host = HOST

    def __init__(self, postgres, api, name, password):
        self.postgres, self.api, self.password = postgres, api, password
        self.name = self.conn_id = name
        postgres.create_warehouse(name, password)
        self.set_connection()

    def set_connection(self, **fields):
        """Write the Airflow connection, with any of its fields changed."""
        usual = {"host": HOST, "port": 5432, "login": self.name, "password": self.password, "schema": self.name}
        self.api.set_connection(self.conn_id, "postgres", **usual | fields)

    def set_password(self, password):
        """Change it in the database and in the connection."""
        self.postgres.sql(f'alter role "{self.name}" password %s', password)
        self.password = password
        self.set_connection()

    def sql(self, statement, *values):
        """Run SQL as the database's owner, and return the rows."""
        return self.postgres.sql(f'set role "{self.name}"; {statement}', *values, database=self.name)

    def queries(self):
        """The text of the queries that dbt is running right now."""
        active = "select query from pg_stat_activity where usename = %s and state = 'active'"
        return [query for (query,) in self.postgres.sql(active, self.name)]

    def dbt(self, image, *arguments, schema="analytics", env=None):
        """Run plain dbt on this machine, with the image's project, against this database."""
        target = {"type": "postgres", "host": "127.0.0.1", "port": self.postgres.port, "threads": 1}
        target |= {"user": self.name, "password": self.password, "dbname": self.name, "schema": schema}
        with TemporaryDirectory() as folder:
            return dbt(shutil.copytree(image.project, Path(folder, "project")), target, *arguments, env=env)

    def tables(self, ignore=()):
        """Map "schema.name" to the kind, columns and rows of each table and view, less the `ignore` columns."""
        found = {}
        for schema, name, kind, columns in self.sql(RELATIONS):
            rows = self.sql(f'select (to_jsonb(t) - %s::text[])::text from "{schema}"."{name}" t', list(ignore))
            found[f"{schema}.{name}"] = {"kind": kind, "columns": columns, "rows": Counter(row for (row,) in rows)}
        return found
