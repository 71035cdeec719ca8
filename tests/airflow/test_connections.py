"""Profiles from real Airflow connections."""

import json

import airflow
import pytest
from airflow.sdk._shared.secrets_masker import redact

from cosmos_k8s.airflow.task.connections import _read_connection, load_profile
from cosmos_k8s.errors import ProfileError
from cosmos_k8s.profiles.connection import parse_connection
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.settings.config import ProfileConfig

CONFIG = ProfileConfig(conn_id="warehouse", profile_args={"schema": "marts"})


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://ann:p%40%2F%23%C3%A9+x@DB.example:6543/my%20db?sslmode=require&options=-c+a%3Db&blank=",
        "postgres://ann:p@ss:word@[::1]/shop",
        "google-cloud-platform://?__extra__=%7B%22project%22%3A+%22p%22%2C+%22n%22%3A+0%7D",
        "google-cloud-platform://?impersonation_chain=dbt@p.example",
        "databricks://https://token:dapi1@dbc.example/marts?http_path=%2Fsql%2F1",
        "duckdb://%2Fdata%2FShop.duckdb",
        "aws://AKIA1:a%2Fb@/?region_name=eu-west-1",
        '{"conn_type": "postgresql", "host": "db", "port": 1, "extra": {"sslmode": "require"}}',
    ],
)
def test_the_command_line_reads_a_connection_as_airflow_does(monkeypatch, text):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", text)
    assert parse_connection(text) == _read_connection("warehouse")


def test_each_load_reads_the_connection_afresh(monkeypatch):
    for password in ("first-password", "second-password"):
        monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", f"postgres://ann:{password}@db/shop")
        assert load_profile(CONFIG).files["DBT_ENV_SECRET_COSMOS_PASSWORD"] == password.encode()


def test_a_secret_that_airflow_did_not_know_is_masked_in_its_logs(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", "postgres://ann@db/shop")
    assert redact("is from-the-dag") == "is from-the-dag"
    load_profile(ProfileConfig(conn_id="warehouse", profile_args={"schema": "marts", "password": "from-the-dag"}))
    assert redact("is from-the-dag") == "is ***"


@pytest.mark.skipif(airflow.__version__.startswith("3.1."), reason="It refuses such a connection itself.")
def test_broken_extras_are_not_taken_for_none(monkeypatch):
    broken = {"conn_type": "postgres", "host": "db", "login": "ann", "schema": "shop", "extra": "{sslmode: require}"}
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps(broken))
    with pytest.raises(ProfileError, match="not valid JSON"):
        load_profile(CONFIG)


def test_an_existing_secret_needs_no_files():
    assert load_profile(ProfileConfig(secret_name="dbt", profile_name="shop")) == Profile({}, "shop", "prod")
