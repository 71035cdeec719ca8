"""An extra that changes who logs in, or how, takes effect or is refused. The names are those that the hooks read."""

import pytest

from cosmos_k8s.errors import ProfileError
from tests.profiles.cases import CASES, DBX_IN, LOGIN, PW, S, conn
from tests.profiles.support import profile_of
from tests.profiles.test_mappings import target_of

# fmt: off
UNSUPPORTED = {
    "postgres password": "service passfile sslcrl sslpassword require_auth sslnegotiation azure_conn_id",
    "redshift iam user": "session_token role_arn credentials_provider idp_host web_identity_token auth_profile "
                         "endpoint_url ssl_insecure group_federation preferred_role aws_conn_id aws_access_key_id",
    "snowflake oauth": "token_endpoint grant_type azure_conn_id oauth_username proxy_user proxy_password",
    "snowflake password": "token_file_path scope",
    "bigquery workload identity": "is_anonymous credential_config_file idp_issuer_url client_secret",
    "databricks oauth": "use_azure_managed_identity use_default_azure_credential federated_token_provider proxies "
                        "federated_aws azure_ad_endpoint _tls_trusted_ca_file _tls_client_cert_file http_headers _port",
    "athena access key": "s3_config_file session_kwargs external_id kms_key encryption_option",
    "trino ldap": "impersonate_as_owner extra_credential",
    "spark hiveserver2": "principal keytab proxy_user",
    "duckdb file": "read_only",
    "mysql": "iam ssl ssl_mode ssl_ca",
    "starrocks": "iam ssl unix_socket",
    "oracle service": "mode wallet_location wallet_password ssl_server_cert_dn pool_name thick_mode_config_dir",
    "vertica": "kerberos_service_name kerberos_host_name workload",
    "sqlserver provider": "read_only conn_properties Trusted_Connection",
}
# fmt: on


def profile_with(case, args=(), **extra):
    connection, given, _ = CASES[case]
    return profile_of(connection | {"extra": connection["extra"] | extra}, given | dict(args))


@pytest.mark.parametrize(("case", "name"), [(case, n) for case, names in UNSUPPORTED.items() for n in names.split()])
def test_an_extra_that_the_adapter_cannot_follow_is_refused_by_name_until_it_is_unset(case, name):
    with pytest.raises(ProfileError, match=rf"extra\.{name}\b") as caught:
        profile_with(case, **{name: "true"})
    assert PW not in str(caught.value)
    assert not profile_with(case, {name: None}, **{name: "true"}).notes


@pytest.mark.parametrize(
    ("case", "extra", "message"),
    [
        ("redshift serverless role", {"access_key_id": "AKIA1", "secret_access_key": PW}, "uses access_key_id"),
        ("redshift password", {"access_key_id": "AKIA1", "secret_access_key": PW}, "only with extra.iam"),
        ("redshift iam keys", {"profile": "other"}, "no extra.profile"),
        ("snowflake password", {"session_parameters": {"TIMEZONE": "UTC"}}, "TIMEZONE of extra.session_parameters"),
        ("snowflake password", {"ocsp_fail_open": False}, "extra.ocsp_fail_open"),
        ("athena access key", {"verify": False}, "extra.verify"),
        ("athena access key", {"config_kwargs": {"proxies": {"https": PW}}}, "extra.config_kwargs.proxies"),
        ("athena access key", {"service_config": {"sts": {"endpoint_url": "u"}}}, "service_config.sts.endpoint_url"),
        ("athena workload identity and role", {"aws_session_token": PW}, "lacks aws_access_key_id"),
        ("clickhouse provider", {"client_kwargs": {"ca_cert": "/ca.pem"}}, "extra.client_kwargs.ca_cert"),
        ("trino ldap", {"jwt__token": PW}, "jwt_token and password"),
        ("trino ldap", {"protocol": "http"}, "extra.protocol"),
        ("postgres password", {"options": "-c role=x", "search_path": "a"}, "drops extra.options"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(case, extra, message):
    with pytest.raises(ProfileError, match=message) as caught:
        profile_with(case, **extra)
    assert PW not in str(caught.value)


@pytest.mark.parametrize(
    ("case", "extra"),
    [
        ("bigquery workload identity", {"is_anonymous": False, "use_legacy_sql": True, "labels": {"team": "a"}}),
        ("postgres password", {"iam": "False", "cursor": "dictcursor", "keepalives": 1, "sqlalchemy_scheme": "x"}),
        ("athena access key", {"verify": True, "config_kwargs": {"retries": {"mode": "standard"}}}),
        ("databricks oauth", {"_socket_timeout": 9, "user_agent_entry": "x", "report": "a", "author": "b"}),
    ],
)
def test_a_harmless_extra_is_only_noted(case, extra):
    (note,) = profile_with(case, **extra).notes
    assert all(f"extra.{name}" in note for name in extra)


def test_the_place_to_connect_is_the_hooks():
    assert profile_with("postgres password", hostaddr="192.0.2.1").env == {"PGHOSTADDR": "192.0.2.1"}
    assert profile_with("databricks azure").env == {"ARM_TENANT_ID": "t"}
    assert target_of(profile_of(conn("databricks", DBX_IN, host="b", http_path="/", token=PW)))["host"] == "b"
    oracle = conn("oracle", LOGIN, sid="xe", service_name="pdb", dsn="other/pdb")
    assert target_of(profile_of(oracle, S))["connection_string"] == "other/pdb"
