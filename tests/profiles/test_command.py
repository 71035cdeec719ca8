"""`cosmos-k8s profile`, run as users run it."""

import json
import subprocess
import sys

import pytest
import yaml


def run(*arguments):
    command = [sys.executable, "-m", "cosmos_k8s.cli", "profile", "--connection", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_json_holds_the_target_alone_and_notes_go_to_stderr():
    done = run("postgresql://ann:hunter2@db/shop?cursor=x", "--set", "schema=007", "--set", "new=[1]", "--json")
    expected = {
        "type": "postgres",
        "host": "db",
        "port": 5432,
        "user": "ann",
        "password": "***",
        "dbname": "shop",
        "schema": "007",
    }
    assert json.loads(done.stdout) == expected | {"new": [1]}
    assert "ignored extra.cursor" in done.stderr


def test_a_key_inside_json_is_masked():
    extra = {"keyfile_dict": {"project_id": "p", "private_key": "hunter2"}, "dataset": "d"}
    done = run(json.dumps({"conn_type": "google_cloud_platform", "extra": extra}))
    assert yaml.safe_load(done.stdout)["keyfile_json"] == {"project_id": "p", "private_key": "***"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["postgres://ann:hunter2/x@db/shop"], "percent-encode"),
        (["postgres://ann:12/hunter2@db/shop"], "percent-encode"),
        (["postgres://ann:12?hunter2@db/shop"], "percent-encode"),
        (["hunter2"], "neither a URI nor JSON"),
        (['{"conn_type": "postgres", "pasword": "hunter2"}'], "Did you mean 'password'"),
        (["postgres://db", "--set", "hunter2"], "NAME=VALUE"),
    ],
)
def test_bad_input_gets_one_line_without_the_password(arguments, message):
    done = run(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
    assert "hunter2" not in done.stderr
