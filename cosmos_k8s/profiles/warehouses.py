"""The warehouses: for each dbt adapter, the keys of its target and where an Airflow connection keeps them.

The keys are those of the adapter's credentials class; `make adapters` loads every row into the real one. Each
RerunRule is read off the adapter's incremental macros, in the versions that docs/reference/profiles.md lists.
"""

from dataclasses import asdict
from typing import Any

from cosmos_k8s.profiles import quirks
from cosmos_k8s.profiles.fields import (
    Field,
    Secret,
    boolean,
    extras,
    hostname,
    integer,
    json_list,
    json_object,
    key_file,
    key_text,
    number,
    secret,
    text,
    words,
)
from cosmos_k8s.profiles.mapping import ProfileMapping
from cosmos_k8s.protocol.reruns import RerunRule


def _root_certificate(value: Any) -> Any:
    return value if value == "system" else key_file(value)  # libpq's word for the image's own store


def _verification(value: Any) -> Any:
    try:
        return boolean(value)
    except ValueError:
        return key_file(value)


def _port(default: int) -> Field:
    return Field("port", integer, default=default)


KEY_FILE_KINDS = (key_file, _root_certificate, _verification)

_HOST = Field("host", required=True)
_URL_HOST = Field("host extra.host", hostname, required=True)
_USER = Field("login", required=True)
_PASSWORD = Field("password", secret)
_NEEDS_PASSWORD = Field("password", secret, required=True)
_SCHEMA = Field("schema extra.schema", required=True)
_REQUIRED = Field(required=True)
_DBNAME = {"database": "dbname", "pass": "password"}
_USER_ALIASES = {"user": "username", "UID": "username", "PWD": "password"}

# Predicates narrow the rows that are matched or deleted, and not those that are inserted.
_UNFILTERED = "!incremental_predicates|predicates"
_KEYED = f"unique_key {_UNFILTERED}"
_BY_NAME = {"merge": _KEYED, "delete+insert": _KEYED, "microbatch": _UNFILTERED}
_BY_DEFAULT = {**_BY_NAME, "default": _KEYED}
_ATHENA_MERGE = f"{_KEYED} !delete_condition|merge_update_columns_rules|merge_update_columns_default_rule"
_DATABRICKS_MERGE = f"{_KEYED} !not_matched_by_source_action"
# A query runs on one replica, and the next connection may reach another.
_CLICKHOUSE_CLUSTER = "{% set cluster = target.cluster or (target.host.endswith('.clickhouse.cloud') and 'default') %}"

# fmt: off
MAPPINGS = {mapping.type: mapping for mapping in (
    ProfileMapping("postgres", conn_types=("postgres",), aliases=_DBNAME, quirks=quirks.postgres, fields={
        "host": _HOST, "port": _port(5432), "user": _USER,
        "password": Field("password", secret, default=""),  # the adapter wants the key even beside a certificate
        "dbname": Field("extra.dbname schema", required=True), "schema": _REQUIRED,
        "sslrootcert": Field(kind=_root_certificate), **extras(key_file, "sslcert sslkey"),
        **extras(text, "sslmode role search_path application_name"), **extras(boolean, "autocommit"),
        **extras(integer, "connect_timeout keepalives_idle retries"),
    }, unsupported="service", reruns=RerunRule(
        _BY_DEFAULT, rolls_back=True,
        # Under the target's `role`, Postgres would hide the login's own sessions.
        list_queries="set role none; select pid, query from pg_stat_activity where state <> 'idle'",
        cancel_query="set role none; select pg_terminate_backend({{ id }})",
    )),
    ProfileMapping("redshift", conn_types=("redshift",), aliases=_DBNAME, quirks=quirks.redshift, fields={
        "host": _HOST, "port": _port(5439), "user": Field("extra.db_user login"), "password": _PASSWORD,
        "dbname": Field("extra.database schema", required=True), "schema": _REQUIRED,
        "connect_timeout": Field("extra.connect_timeout extra.timeout", integer),
        "cluster_id": Field("extra.cluster_identifier"), "iam_profile": Field("extra.profile"),
        **extras(text, "method sslmode region role access_key_id serverless_work_group serverless_acct_id"),
        **extras(boolean, "is_serverless ra3_node autocommit"), **extras(integer, "retries"),
        **extras(secret, "secret_access_key"), **extras(words, "db_groups"),
        "autocreate": Field("extra.auto_create", boolean),
    }, unsupported="source_address", reruns=RerunRule(
        _BY_DEFAULT, cancel_query="select pg_terminate_backend({{ id }})",
        list_queries="select session_id, left(query_text, 100) from sys_query_history "
                     "where trim(status) in ('planning', 'queued', 'running', 'returning')",
    )),
    ProfileMapping("snowflake", conn_types=("snowflake",), quirks=quirks.snowflake, fields={
        "account": _REQUIRED, "user": Field("login"), "password": _PASSWORD, "database": _REQUIRED, "schema": _SCHEMA,
        "private_key": Field("extra.private_key_content", lambda value: Secret(key_text(value))),
        "private_key_path": Field("extra.private_key_file", key_file),
        **extras(text, "warehouse role authenticator host protocol proxy_host query_tag oauth_client_id"),
        **extras(text, "workload_identity_provider workload_identity_entra_resource"),
        **extras(secret, "token private_key_passphrase oauth_client_secret"),
        **extras(integer, "port proxy_port connect_retries connect_timeout"),
        **extras(boolean, "insecure_mode client_session_keep_alive reuse_connections retry_all"),
    }, unsupported="grant_type ocsp_fail_open", reruns=RerunRule(
        {**_BY_DEFAULT, "insert_overwrite": ""}, {"dynamic_table": "", "interactive_table": ""},
        list_queries="select query_id, right(query_text, 100) "
                     "from table(information_schema.query_history_by_user(result_limit => 10000)) "
                     "where lower(execution_status) in ('resuming_warehouse', 'queued', 'blocked', 'running')",
        cancel_query="select system$cancel_query('{{ id }}')", drops_leading_comments=True,
    )),
    ProfileMapping("bigquery", conn_types=("google_cloud_platform", "gcpbigquery"), quirks=quirks.bigquery, aliases={
        "database": "project", "schema": "dataset", "retries": "job_retries",
        "timeout_seconds": "job_execution_timeout_seconds",
    }, fields={
        "method": Field("", default="oauth"), "project": Field(),
        "dataset": Field("extra.dataset schema", required=True), "keyfile": Field("extra.key_path", key_file),
        "keyfile_json": Field("extra.keyfile_dict", lambda value: json_object(key_text(value))),
        "scopes": Field("extra.scope", words), "quota_project": Field("extra.quota_project_id"),
        "priority": Field(kind=lambda value: text(value).lower()), "job_retries": Field("extra.num_retries", integer),
        **extras(text, "location execution_project impersonate_service_account"),
        **extras(integer, "maximum_bytes_billed job_execution_timeout_seconds"),
    }, reruns=RerunRule(  # its jobs are listed by an API, in runtime/dbt/cancel.py
        {"default": _KEYED, "merge": _KEYED, "insert_overwrite": "!partitions", "microbatch": "!partitions"},
        {"copy": "!copy_materialization"},
    )),
    ProfileMapping("databricks", conn_types=("databricks",), aliases={"database": "catalog"},
                   quirks=quirks.databricks, fields={
        "host": Field("extra.host host", hostname, required=True), "http_path": _REQUIRED, "schema": _SCHEMA,
        "session_properties": Field("extra.session_configuration", json_object),
        "oidc_token_filepath": Field("extra.k8s_projected_volume_token_path"),
        **extras(text, "catalog auth_type client_id azure_client_id"),
        **extras(secret, "token client_secret azure_client_secret"),
        **extras(integer, "connect_retries connect_timeout"),
    }, reruns=RerunRule(
        {"default": _DATABRICKS_MERGE, "merge": _DATABRICKS_MERGE, "delete+insert": "unique_key", "microbatch": "",
         "insert_overwrite": "", "replace_where": "incremental_predicates|predicates"},
        {"streaming_table": "", "metric_view": ""}, adapter_cancels=True,
    )),
    ProfileMapping("athena", conn_types=("aws", "athena"), aliases={"catalog": "database"},
                   quirks=quirks.athena, fields={
        "region_name": _REQUIRED, "schema": Field("extra.schema schema", required=True),
        "database": Field("extra.database extra.catalog_name", default="awsdatacatalog"),
        "aws_access_key_id": Field("login extra.aws_access_key_id"),
        "aws_secret_access_key": Field("password extra.aws_secret_access_key", secret),
        "aws_profile_name": Field("extra.aws_profile_name extra.profile_name"),
        "assume_role_arn": Field("extra.role_arn"), **extras(secret, "aws_session_token"),
        **extras(text, "s3_staging_dir s3_data_dir s3_data_naming s3_tmp_table_dir work_group spark_work_group"),
        **extras(text, "endpoint_url"), **extras(integer, "num_retries"), **extras(number, "poll_interval"),
        **extras(boolean, "debug_query_state"), **extras(json_object, "lf_tags_database seed_s3_upload_args"),
    }, unsupported="s3_config_file session_kwargs", reruns=RerunRule(
        {"default": "partitioned_by", "insert_overwrite": "partitioned_by", "merge": _ATHENA_MERGE,
         "microbatch": _ATHENA_MERGE.removeprefix("unique_key ")}, adapter_cancels=True,
    )),
    ProfileMapping("trino", conn_types=("trino",), aliases={"catalog": "database"}, quirks=quirks.trino, fields={
        "method": Field(""), "host": _URL_HOST, "port": Field("port", integer), "user": Field("login"),
        "password": _PASSWORD, "database": Field("extra.catalog", required=True), "schema": _SCHEMA,
        "http_scheme": Field("extra.protocol"), "jwt_token": Field("extra.jwt__token", secret),
        "client_certificate": Field("extra.certs__client_cert_path", key_file),
        "client_private_key": Field("extra.certs__client_key_path", key_file),
        "cert": Field("extra.kerberos__ca_bundle extra.verify", _verification),
        "krb5_config": Field("extra.kerberos__config", key_file), "keytab": Field(kind=key_file),
        **{key: Field(f"extra.kerberos__{key}") for key in ("principal", "service_name", "hostname_override")},
        **{key: Field(f"extra.kerberos__{key}", boolean)
           for key in ("mutual_authentication", "force_preemptive", "sanitize_mutual_error_response", "delegate")},
        **extras(json_object, "session_properties roles"), **extras(words, "client_tags"), **extras(text, "timezone"),
    }, reruns=RerunRule(
        _BY_NAME, cancel_query="call system.runtime.kill_query(query_id => '{{ id }}')",
        list_queries="select query_id, substr(query, 1, 100) from system.runtime.queries "
                     "where state not in ('FINISHED', 'FAILED')",
    )),
    ProfileMapping("spark", conn_types=("spark", "spark_sql", "hiveserver2"), fields={
        "method": Field("", default="thrift"), "host": _URL_HOST, "port": _port(10000), "schema": _SCHEMA,
        "user": Field("login"), "password": _PASSWORD, "auth": Field("extra.auth_mechanism"),
        **extras(text, "kerberos_service_name"), **extras(boolean, "use_ssl"),
        **extras(integer, "connect_retries connect_timeout"), **extras(json_object, "server_side_parameters"),
    }, reruns=RerunRule({"merge": _KEYED, "insert_overwrite": "", "microbatch": ""}, adapter_cancels=True)),
    ProfileMapping("duckdb", conn_types=("duckdb",), quirks=quirks.duckdb, fields={
        "path": Field("extra.database", required=True), "schema": Field(),
        "motherduck_token": Field("extra.motherduck_token password", secret),
        **extras(words, "extensions"), **extras(json_object, "settings retries"), **extras(json_list, "attach secrets"),
    }, unsupported="read_only", reruns=RerunRule(
        {**_BY_DEFAULT, "merge": f"{_KEYED} !merge_clauses|merge_update_set_expressions"},
        {"external": "!options", "table_function": ""}, rolls_back=True,
    )),
    ProfileMapping("mysql", conn_types=("mysql",), aliases={**_USER_ALIASES, "host": "server"}, fields={
        "server": _HOST, "port": _port(3306), "username": _USER, "password": _PASSWORD, "schema": _SCHEMA,
        **extras(text, "charset collation unix_socket"),
    }, reruns=RerunRule(dict.fromkeys(("default", "delete+insert", "merge"), "unique_key"), rolls_back=True)),
    ProfileMapping("starrocks", conn_types=("starrocks",), aliases=_USER_ALIASES, fields={
        "host": _HOST, "port": _port(9030), "username": _USER, "password": Field("password", secret, default=""),
        "schema": _SCHEMA, **extras(text, "catalog charset version auth_plugin"),
    }, reruns=RerunRule({"default": "unique_key", "insert_overwrite": "", "dynamic_overwrite": "", "microbatch": ""})),
    ProfileMapping("oracle", conn_types=("oracle",), aliases={"dbname": "database", "pass": "password"},
                   quirks=quirks.oracle, fields={
        "host": Field("host"), "port": _port(1521), "protocol": Field(default="tcp"), "user": _USER,
        "password": _NEEDS_PASSWORD, "service": Field("extra.service_name"), "schema": Field(),
        **extras(text, "database connection_string tns_name cclass purity"),
    }, unsupported="mode pool_name thick_mode_config_dir", reruns=RerunRule(_BY_DEFAULT, rolls_back=True)),
    ProfileMapping("exasol", conn_types=("exasol",), aliases=_DBNAME, quirks=quirks.exasol, fields={
        "dsn": _REQUIRED, "user": _USER, "password": _NEEDS_PASSWORD, "dbname": Field("schema", default="DB"),
        "schema": _SCHEMA, **extras(boolean, "encryption compression validate_server_certificate"),
        **extras(integer, "connection_timeout socket_timeout query_timeout"), **extras(text, "protocol_version"),
    }, reruns=RerunRule(_BY_DEFAULT)),
    ProfileMapping("teradata", conn_types=("teradata",), quirks=quirks.teradata,
                   aliases={"server": "host", "username": "user", "UID": "user", "PWD": "password"}, fields={
        "host": _HOST, "port": Field("port"),  # the adapter wants it as text
        "user": _USER, "password": _NEEDS_PASSWORD, "schema": _SCHEMA, **extras(key_file, "sslca"),
        **extras(text, "tmode logmech query_band sslmode sslcapath sslcipher sslcrc sslprotocol"),
        **extras(secret, "logdata"),
    }, reruns=RerunRule(_BY_NAME)),
    ProfileMapping("vertica", conn_types=("vertica",), aliases=_USER_ALIASES, fields={
        "host": _HOST, "port": _port(5433), "username": _USER, "password": Field("password", secret, default=""),
        "database": Field("schema", required=True), "schema": _REQUIRED,
        "timeout": Field("extra.connection_timeout", integer), **extras(secret, "oauth_access_token"),
        **extras(boolean, "ssl autocommit connection_load_balance"), **extras(words, "backup_server_node"),
    }, unsupported="workload", reruns=RerunRule(
        {"merge": "unique_key", "delete+insert": "unique_key", "insert_overwrite": "!partitions"}, rolls_back=True,
    )),
    ProfileMapping("clickhouse", conn_types=("clickhouse",), quirks=quirks.clickhouse, fields={
        "host": _URL_HOST, "port": Field("port", integer), "user": Field("login", default="default"),
        "password": _PASSWORD, "schema": _SCHEMA, "custom_settings": Field("extra.session_settings", json_object),
        **extras(text, "driver cluster"), **extras(boolean, "secure verify"),
        **extras(integer, "connect_timeout send_receive_timeout"), **extras(key_file, "client_cert client_cert_key"),
    }, reruns=RerunRule(
        {**dict.fromkeys(("default", "legacy", "delete+insert", "delete_insert", "microbatch"), _KEYED),
         "insert_overwrite": ""},
        {"incremental": "!inserts_only", "distributed_incremental": "!inserts_only", "distributed_table": "",
         "dictionary": ""},
        list_queries=_CLICKHOUSE_CLUSTER + "select query_id, substring(query, 1, 100) from {% if cluster %}"
                     "clusterAllReplicas('{{ cluster }}', system.processes){% else %}system.processes{% endif %}",
        cancel_query=_CLICKHOUSE_CLUSTER + "kill query {% if cluster %}on cluster '{{ cluster }}' {% endif %}"
                     "where query_id = '{{ id }}'",
    )),
    ProfileMapping("sqlserver", conn_types=("mssql",), quirks=quirks.sqlserver, aliases={
        "host": "server", "UID": "user", "username": "user", "PWD": "password", "pass": "password",
        "auth": "authentication", "TrustServerCertificate": "trust_cert",
        "app_id": "client_id", "app_secret": "client_secret",
    }, fields={
        "server": _HOST, "port": _port(1433), "user": Field("login"), "password": _PASSWORD,
        "database": _REQUIRED, "schema": _REQUIRED, "driver": Field(default="ODBC Driver 18 for SQL Server"),
        "trust_cert": Field("extra.trust_cert extra.TrustServerCertificate", boolean), **extras(boolean, "encrypt"),
        **extras(text, "authentication tenant_id client_id"), **extras(secret, "client_secret"),
        **extras(integer, "login_timeout query_timeout"),
    }, unsupported="read_only conn_properties", reruns=RerunRule(_BY_DEFAULT, rolls_back=True)),
)}
# fmt: on


def rerun_rules(own: object = None) -> dict[str, dict[str, Any]]:
    """Every adapter's rule as plain data, with that of ProfileConfig's `profile_mapping` if it is the user's own."""
    mappings = [*MAPPINGS.values(), *([own] if isinstance(own, ProfileMapping) and own.reruns != RerunRule() else [])]
    return {mapping.type: asdict(mapping.reruns) for mapping in mappings}
