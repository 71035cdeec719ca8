"""What the table of warehouses cannot say: mostly, which way of logging in a connection means.

Each function follows the Airflow provider's hook, so that dbt logs in as the connection's other users do. Where the
adapter cannot, it refuses: falling back to the pod's own identity would run the models as someone else. An extra
about logging in that no function takes is refused too, so take one only where it has its effect.
"""

import json
import re

from cosmos_k8s.profiles.fields import (
    KeyFile,
    Secret,
    boolean,
    integer,
    json_object,
    read_file,
    secret,
    words,
)
from cosmos_k8s.profiles.mapping import Target

# dbt-postgres has no key for these, but libpq reads them from the environment.
_LIBPQ_VARIABLES = {
    "options": "PGOPTIONS",
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "target_session_attrs": "PGTARGETSESSIONATTRS",
    "hostaddr": "PGHOSTADDR",
    "krbsrvname": "PGKRBSRVNAME",
    "requirepeer": "PGREQUIREPEER",
    "ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION",
}
# The only place where dbt-snowflake exchanges a refresh token.
_SNOWFLAKE_TOKEN_URL = "https://{}.snowflakecomputing.com/oauth/token-request"
_GOOGLE_LOGINS = (
    "key_secret_name key_secret_project_id credential_config_file idp_issuer_url idp_extra_parameters client_id "
    "client_secret"
)


def postgres(target: Target) -> None:
    for name, variable in _LIBPQ_VARIABLES.items():
        if value := target.take(f"extra.{name}"):
            target.env[variable] = value
    if "PGOPTIONS" in target.env and target.values.get("search_path"):
        target.refuse("dbt-postgres drops extra.options beside search_path. Add -c search_path=... to the options.")
    if not target.values.keys() & {"password", "sslcert"}:
        target.notes.append(f"Connection {target.connection.conn_id!r} has no password and no client certificate.")


def redshift(target: Target) -> None:
    values = target.values
    if target.take("extra.ssl", boolean) is False:
        values["sslmode"] = "disable"
    if target.take("extra.iam", boolean):
        target.offer(method="iam" if "user" in values else "iam_role")
    if values.get("method") == "iam_role":
        target.take("extra.group_federation", boolean)  # what that method does
    if values.keys() & {"access_key_id", "secret_access_key"}:
        if values.get("method") != "iam" or values.get("iam_profile"):
            target.refuse(
                "dbt-redshift uses access_key_id and secret_access_key only with extra.iam, a login or extra.db_user, "
                "and no extra.profile. Give it those, or remove the keys to use the pod's identity."
            )
        _require(target, "access_key_id", "secret_access_key")
    if values.get("method", "database") == "database":
        _require(target, "user", "password", otherwise="extra.iam, to use the pod's AWS identity")
    elif not values.get("is_serverless") and "serverless" not in values.get("host", "serverless"):
        target.offer(cluster_id=values["host"].partition(".")[0])


def snowflake(target: Target) -> None:
    values = target.values
    region = target.take("extra.region")
    if region and region != "us-west-2" and region not in values.get("account", region):
        values["account"] += f".{region}"
    if refresh_token := target.take("extra.refresh_token", secret):
        values["authenticator"] = "oauth"
        target.offer(token=refresh_token, oauth_client_id=values.pop("user", None))
        target.offer(oauth_client_secret=values.pop("password", None))
        target.used.add("extra.scope")  # a refreshed token has the scope that it was granted with
        own = {"grant_type": "refresh_token", "token_endpoint": _SNOWFLAKE_TOKEN_URL.format(values.get("account"))}
        given = target.connection.values
        target.used.update(f"extra.{name}" for name, value in own.items() if given.get(f"extra.{name}") == value)
    if "workload_identity_provider" in values:
        target.offer(authenticator="workload_identity", token=target.take("extra.token_file_path", _token_file))
    if "extra.session_parameters" not in target.used:
        session = target.take("extra.session_parameters", json_object) or {}
        if others := [name for name in session if name.lower() not in ("query_tag", "s3_stage_vpce_dns_name")]:
            target.refuse(
                f"dbt-snowflake cannot set {', '.join(others)} of extra.session_parameters. Set that on the Snowflake "
                "user, and then profile_args['session_parameters'] to None."
            )
        target.offer(**{name.lower(): value for name, value in session.items()})
    target.used.update(("extra.client_request_mfa_token", "extra.client_store_temporary_credential"))  # caches
    authenticator = values.get("authenticator", "snowflake").lower()
    if keys := values.keys() & {"private_key", "private_key_path"}:
        if len(keys) > 1:
            target.refuse("it has both a private key and a private key file. Remove one.")
        if password := values.pop("password", None):
            target.offer(private_key_passphrase=Secret(password.value.strip()))
        _require(target, "user")
    elif authenticator == "programmatic_access_token":
        target.offer(token=values.pop("password", None))
        _require(target, "token")
    elif authenticator == "oauth":
        _require(target, "token", otherwise="extra.refresh_token, since dbt-snowflake knows no other OAuth grant")
    elif authenticator == "snowflake":
        _require(target, "user", "password", otherwise="extra.private_key_content or extra.private_key_file")


def bigquery(target: Target) -> None:
    values = target.values
    if "method" in values:  # profile_args chose another way to log in
        target.used.update(f"extra.{name}" for name in _GOOGLE_LOGINS.split())
    if chain := target.take("extra.impersonation_chain", words):
        if len(chain) > 1 and "impersonate_service_account" not in values:
            target.refuse("dbt-bigquery impersonates one account, but extra.impersonation_chain lists several.")
        target.offer(impersonate_service_account=chain[-1])
    if "keyfile" in values and "keyfile_json" in values:
        target.refuse("it has both a key file and a key as JSON. Remove one.")
    if "keyfile_json" in values:
        target.offer(method="service-account-json", project=values["keyfile_json"].get("project_id"))
    elif "keyfile" in values:
        target.offer(method="service-account")
        if isinstance(values["keyfile"], KeyFile):
            try:
                target.offer(project=json.loads(values["keyfile"].content).get("project_id"))
            except (ValueError, AttributeError):
                target.refuse("its key file is not a service account's JSON key.")


def databricks(target: Target) -> None:
    values = target.values
    login = target.connection.values.get("login")
    if "token" in values:  # for the hook too, it beats every other way
        target.used.update(("extra.azure_tenant_id", "extra.service_principal_oauth", "extra.federated_k8s"))
    elif target.take("extra.federated_k8s", boolean) or login == "federated_k8s":
        target.take("login")
        target.offer(auth_type="file-oidc")
        _require(target, "client_id", "oidc_token_filepath")
    elif tenant := target.take("extra.azure_tenant_id"):
        target.env["ARM_TENANT_ID"] = tenant  # the adapter has no key for it, but Databricks's SDK reads this
        target.offer(auth_type="oauth", azure_client_id=target.take("login"))
        target.offer(azure_client_secret=target.take("password", secret))
        _require(target, "azure_client_id", "azure_client_secret")
    elif (
        target.take("extra.service_principal_oauth", boolean)
        or "client_secret" in values
        or values.get("auth_type") == "oauth"
        or re.fullmatch(r"[0-9a-f-]{36}", str(login))  # a service principal's id
    ):
        target.offer(auth_type="oauth", client_id=target.take("login"), client_secret=target.take("password", secret))
        _require(target, "client_id", "client_secret")  # without them the adapter waits for a browser
    elif "auth_type" not in values:
        target.take("login")  # by convention the word "token"
        target.offer(token=target.take("password", secret))
        _require(target, "token", otherwise="a service principal's id and secret as login and password")


def athena(target: Target) -> None:
    values = target.values
    if target.take("extra.assume_role_method") not in (None, "assume_role"):
        target.refuse("dbt-athena only has the plain assume_role method. Give the pod's service account the role.")
    role = target.take("extra.assume_role_kwargs", json_object) or {}
    target.offer(
        assume_role_external_id=role.pop("ExternalId", None),
        assume_role_session_name=role.pop("RoleSessionName", None),
        assume_role_duration_seconds=role.pop("DurationSeconds", None),
    )
    if role:
        target.refuse(f"dbt-athena cannot assume a role with {', '.join(role)}. Remove it from assume_role_kwargs.")
    if values.keys() & {"aws_access_key_id", "aws_secret_access_key", "aws_session_token"}:
        _require(target, "aws_access_key_id", "aws_secret_access_key", otherwise="neither, to use the pod's identity")


def trino(target: Target) -> None:
    values = target.values
    target.offer(jwt_token=target.take("extra.jwt__file", _token_file))
    needs = {"jwt": ["jwt_token"], "certificate": ["client_certificate", "client_private_key"], "ldap": ["password"]}
    needs["kerberos"] = ["keytab"]
    asked = target.take("extra.auth")
    found = next((method for method, keys in needs.items() if keys[0] in values), "none")
    target.offer(method={"certs": "certificate", "jwt": "jwt", "kerberos": "kerberos"}.get(asked, found))
    _require(
        target, *needs.get(values["method"], []), *([] if values["method"] in ("jwt", "certificate") else ["user"])
    )
    if len(given := [keys[0] for keys in needs.values() if values.get(keys[0])]) > 1:
        target.refuse(f"it has {' and '.join(given)}, and dbt-trino logs in one way. Keep one.")
    if values["method"] != "none" and values.get("http_scheme") == "http":
        target.refuse("extra.protocol is http, but with any login dbt-trino speaks only HTTPS. Set it to https.")
    if values["method"] != "none" or str(target.connection.values.get("host")).startswith("https://"):
        target.offer(http_scheme="https")
    # The hook verifies the server's certificate unless told not to, and the adapter only if told to.
    target.offer(**{"port": 443, "cert": True} if values.get("http_scheme") == "https" else {"port": 8080})


def duckdb(target: Target) -> None:
    if "motherduck_token" in target.values:
        target.offer(path=f"md:{target.take('schema') or ''}")
    target.offer(path=target.take("host"), schema=None if "schema" in target.used else target.take("schema"))
    limits = {name: target.take(f"extra.{name}") for name in ("memory_limit", "threads", "temp_directory")}
    if limits := {name: value for name, value in limits.items() if value}:
        target.values["settings"] = target.values.get("settings", {}) | limits
    if target.values.get("path") == ":memory:":
        target.notes.append("DuckDB's path is :memory:, so each pod starts empty. Use a file on a shared volume.")


def oracle(target: Target) -> None:
    values = target.values
    sid = target.take("extra.sid")
    # The connection's schema field is the service's name, unless an extra names the service.
    target.offer(**{"schema" if sid or "service" in values else "service": target.take("schema")})
    if "host" in values and sid and "service" not in values:
        protocol, port = values.get("protocol", "tcp"), values.get("port", 1521)
        address = f"(ADDRESS=(PROTOCOL={protocol})(HOST={values['host']})(PORT={port}))"
        target.offer(connection_string=f"(DESCRIPTION={address}(CONNECT_DATA=(SID={sid})))")
    elif sid or not values.keys() >= {"host", "service"}:
        target.offer(connection_string=target.take("extra.dsn"))
    if not values.keys() & {"connection_string", "tns_name"}:
        _require(target, "host", "service", otherwise="extra.dsn")
    # The login proxy[owner] works in owner's schema.
    target.offer(database=values.get("service"), schema=values.get("user", "").rstrip("]").rpartition("[")[2] or None)
    if target.take("extra.thick_mode", boolean):
        target.env["ORA_PYTHON_DRIVER_TYPE"] = "thick"


def exasol(target: Target) -> None:
    host, port = target.take("host"), target.take("port", integer)
    if host:
        target.offer(dsn=host if re.search(r":\d+$", host) else f"{host}:{port or 8563}")


def teradata(target: Target) -> None:
    target.offer(schema=target.values.get("user"))


def clickhouse(target: Target) -> None:
    target.used.add("extra.clickhouse")
    # Airflow's own provider speaks HTTP, as the adapter does by default. Generic connections mean the native protocol.
    if target.connection.conn_type != "clickhouse":
        target.offer(driver="http" if target.values.get("port") in (443, 8123, 8443) else "native")
    # As the hook's driver does. The adapter would send the password in the clear.
    if target.values.get("port") in (443, 8443) or str(target.connection.values.get("host")).startswith("https://"):
        target.values["secure"] = True
    plain, secure = (9000, 9440) if target.values.get("driver") == "native" else (8123, 8443)
    target.offer(port=secure if target.values.get("secure") else plain)


def sqlserver(target: Target) -> None:
    # Airflow's mssql hook keeps the database in the schema field.
    is_database = target.connection.conn_type == "mssql" and "extra.database" not in target.connection.values
    target.offer(**{"database" if is_database else "schema": target.take("schema")})
    if encryption := target.take("extra.encryption"):
        target.offer(encrypt=encryption != "off")
    if target.values.get("authentication", "sql") == "sql":
        _require(target, "user", "password", otherwise="extra.authentication")


def _token_file(path: str) -> Secret:
    return Secret(read_file(path).decode().strip())


def _require(target: Target, *keys: str, otherwise: str = "") -> None:
    if missing := [key for key in keys if key not in target.values]:
        target.refuse(
            f"the {target.values['type']} target lacks {' and '.join(missing)}. Give that in the connection or in "
            f"profile_args{f'; or give {otherwise}' if otherwise else ''}."
        )
