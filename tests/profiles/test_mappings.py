"""A connection and profile_args give the right target, or an error that says what to change."""

import re

import pytest
import yaml

from cosmos_k8s.errors import ProfileError
from cosmos_k8s.profiles.fields import Field, boolean, secret
from cosmos_k8s.profiles.mapping import ProfileMapping
from cosmos_k8s.profiles.warehouses import MAPPINGS
from cosmos_k8s.protocol.layout import PROFILE_DIR
from tests.profiles.cases import CASES, CERT, DER, KEY, LOGIN, PW, S, build_case, conn
from tests.profiles.support import POSTGRES, profile_of


def target_of(profile):
    """The target, with what each secret and key file refers to put in its place."""

    def resolve(value):
        if isinstance(value, dict):
            return {key: resolve(item) for key, item in value.items()}
        if match := re.fullmatch(r"\{\{ env_var\('(DBT_ENV_SECRET_\w+)'\) }}", str(value)):
            assert profile.files[match[1]].decode() in profile.secrets
            return profile.files[match[1]].decode()
        return profile.files[value.removeprefix(f"{PROFILE_DIR}/")] if str(value).startswith(PROFILE_DIR) else value

    return resolve(yaml.safe_load(profile.files["profiles.yml"])[profile.name]["outputs"][profile.target_name])


@pytest.mark.parametrize("name", CASES)
def test_a_connection_gives_its_whole_target(name, tmp_path):
    profile, expected = build_case(name, tmp_path)
    assert target_of(profile) == expected
    assert profile.notes == ()
    assert not re.search(rb"\$\$|PRIVATE KEY|f00dfeed|refresh-me|session-1|e\.y\.j", profile.files["profiles.yml"])


def test_every_warehouse_has_a_case():
    assert {target["type"] for _, _, target in CASES.values()} == set(MAPPINGS)


def test_profile_args_win_under_any_spelling_and_none_unsets():
    connection = POSTGRES | {"extra": {"sslmode": "require", "sslkey": "/no/such.key"}}
    args = {"schema": 2024, "database": "other", "pass": PW, "port": "1", "sslmode": None, "sslkey": None}
    expected = {
        "type": "postgres",
        "host": "db",
        "user": "ann",
        "schema": "2024",
        "dbname": "other",
        "password": PW,
        "port": 1,
    }
    assert target_of(profile_of(connection, args)) == expected


def test_every_unused_field_is_reported_without_its_value():
    profile = profile_of(conn("spark", {"host": "db"}, queue="private-queue", deploy=False, blank=""), S)
    assert "ignored extra.deploy, extra.queue, which" in profile.notes[0]
    assert "private-queue" not in profile.notes[0]
    assert "ignored login" in profile_of(conn("duckdb", {"host": "a.db", "login": "ann"})).notes[0]


def test_an_unknown_argument_reaches_dbt_with_a_hint():
    profile = profile_of(POSTGRES, S | {"sslmod": "require"})
    assert target_of(profile)["sslmod"] == "require"
    assert "Did you mean 'sslmode'?" in profile.notes[0]


def test_settings_without_a_key_become_environment():
    options = POSTGRES | {"extra": {"options": "-c work_mem=1GB"}}
    assert profile_of(options, S).env == {"PGOPTIONS": "-c work_mem=1GB"}
    assert profile_of(conn("oracle", LOGIN, thick_mode="True")).env == {"ORA_PYTHON_DRIVER_TYPE": "thick"}


def test_secrets_that_no_mapping_declares_are_found():
    args = {"secrets": [{"type": "s3", "secret": "s3-hidden"}], "attach": [{"path": "postgresql://a:pg-hidden@h/d"}]}
    profile = profile_of(conn("duckdb", {"host": "a.db"}), args)
    assert profile.secrets == ("s3-hidden", "postgresql://a:pg-hidden@h/d")
    assert b"hidden" not in profile.files["profiles.yml"]


def test_private_keys_are_scrubbed_and_certificates_are_not():
    profile = profile_of(POSTGRES, S | {"sslkey": KEY.decode(), "sslcert": CERT.decode()})
    assert set(profile.secrets) == {"hunter2!", KEY.decode().strip()}


def test_a_path_in_profile_args_may_be_the_pods():
    profile = profile_of(POSTGRES, S | {"sslrootcert": "/mounted/ca.crt"})
    assert target_of(profile)["sslrootcert"] == "/mounted/ca.crt"
    assert "look for it in the pod" in profile.notes[0]


def test_a_mapping_of_ones_own():
    fields = {"url": Field("host", required=True), "pin": Field("password", secret), "tls": Field(kind=boolean)}
    mapping = ProfileMapping("acme", fields, quirks=lambda target: target.offer(user=target.take("login").upper()))
    profile = profile_of(conn("http", LOGIN, tls="no"), profile_mapping=mapping, profile_name="shop", target_name="ci")
    assert (profile.name, profile.target_name, profile.secrets) == ("shop", "ci", (PW,))
    assert target_of(profile) == {"type": "acme", "url": "db", "pin": PW, "tls": False, "user": "ANN"}


SNOWFLAKE = S | {"account": "a", "database": "d"}


@pytest.mark.parametrize(
    ("connection", "args", "message"),
    [
        (POSTGRES, {}, r"'warehouse'.* lacks schema \(set .*profile_args\['schema'\]"),
        (POSTGRES | {"host": "", "login": None}, S, r"lacks host \(set the connection's host.* and user .*login"),
        (POSTGRES | {"extra": "{'password': 'hunter2!'}"}, S, "not valid JSON"),
        (POSTGRES | {"extra": "[1]"}, S, "must be a JSON object"),
        (POSTGRES | {"password": "hunter2!\0"}, S, "password must be valid Unicode without NUL"),
        (POSTGRES | {"password": "hunter2!" * 10_000}, S, "64 KiB"),
        (POSTGRES, S | {"port": "hunter2!"}, r"profile_args\['port'\] must be a whole number"),
        (POSTGRES, S | {"role": object()}, "must be text, a number"),
        (POSTGRES, S | {"type": "postgress"}, "Did you mean 'postgres'"),
        (conn("snowflak"), S, "names no warehouse. Did you mean 'snowflake'"),
        (conn("generic", LOGIN), S, r"Set profile_args\['type'\]"),
        (conn("postgres", LOGIN, sslkey="/no/such.key"), S, "extra.sslkey names /no/such.key, which is not a file"),
        (conn("postgres", LOGIN, sslkey=DER), S, "extra.sslkey must be a file's path, PEM"),
        (conn("postgres", LOGIN, iam=True), S, "cannot follow extra.iam"),
        (conn("redshift", LOGIN | {"password": ""}), S, "lacks password.*extra.iam"),
        (conn("snowflake", {"login": "ann"}), SNOWFLAKE, "lacks password.*private_key_content"),
        (conn("snowflake", LOGIN, private_key_content=DER, private_key_file=KEY.decode()), SNOWFLAKE, "Remove one"),
        (conn("snowflake", LOGIN, authenticator="oauth", grant_type="client_credentials"), SNOWFLAKE, "refresh_token"),
        (conn("gcpbigquery", keyfile_dict='{"private_key": hunter2!'), S, "keyfile_dict must be a JSON object"),
        (conn("gcpbigquery", key_secret_name="k"), S, "cannot follow extra.key_secret_name"),
        (conn("gcpbigquery", impersonation_chain="a,b"), S, "impersonates one account"),
        (conn("databricks", {"host": "h"}, http_path="/p"), S, "lacks token"),
        (conn("aws", {"login": "AKIA1"}, region_name="r"), S, "lacks aws_secret_access_key"),
        (conn("aws", region_name="r", assume_role_method="assume_role_with_saml"), S, "plain assume_role"),
        (conn("trino", {"host": "h"}, auth="certs", catalog="c"), S, "lacks client_certificate and client_private_key"),
    ],
)
def test_what_cannot_work_is_refused_without_repeating_a_secret(connection, args, message):
    with pytest.raises(ProfileError, match=message) as caught:
        profile_of(connection, args)
    assert not any(hidden in str(caught.value) for hidden in ("hunter2!", PW, DER[:40]))


@pytest.mark.parametrize(("size", "message"), [(0, "is empty"), (300_000, "exceed 512 KiB"), (600_000, "larger than")])
def test_key_files_must_fit_a_secret(tmp_path, size, message):
    (tmp_path / "big.pem").write_bytes(b"x" * size)
    with pytest.raises(ProfileError, match=message):
        profile_of(POSTGRES, S | {"sslcert": tmp_path / "big.pem", "sslkey": tmp_path / "big.pem"})
