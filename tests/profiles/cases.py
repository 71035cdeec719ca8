"""For each warehouse and way of logging in: a connection, profile_args, and the whole target that dbt must get.

Bytes stand for a key file with that content. A connection names a file on the worker as "worker:NAME".
"""
# ruff: noqa: C408

import json
from base64 import b64encode

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.profiles.support import profile_of

PW = "p{{ 1 }}{%{#$$'\"#\\é"
_RSA = rsa.generate_private_key(65537, 2048)
KEY = _RSA.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
DER = b64encode(_RSA.private_bytes(pem.Encoding.DER, pem.PrivateFormat.PKCS8, pem.NoEncryption())).decode()
LOCKED = _RSA.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.BestAvailableEncryption(PW.encode()))
CERT = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
ACCOUNT = {"type": "service_account", "project_id": "keys", "private_key": KEY.decode(), "private_key_id": "f00dfeed"}
FILES = {"key": KEY, "locked": LOCKED, "cert": CERT, "account": json.dumps(ACCOUNT).encode(), "jwt": b"e.y.j.w.t\n"}
UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"

LOGIN = dict(host="db", login="ann", password=PW, schema="shop")
S = dict(schema="marts")
USER = dict(user="ann", password=PW)
PG = dict(type="postgres", host="db", port=5432, user="ann", dbname="shop", schema="marts")
RS = dict(type="redshift", host="c1.x.example", port=5439, dbname="shop", schema="marts")
SF_EXTRA = dict(account="xy1", database="shop")
SF = dict(type="snowflake", account="xy1", database="shop", schema="marts")
BQ = dict(type="bigquery", dataset="marts")
DBX_IN = dict(host="https://dbc.example/?o=1", schema="marts")
DBX = dict(type="databricks", host="dbc.example", http_path="/sql/1", schema="marts")
AWS_EXTRA = dict(region_name="eu-west-1", schema="marts", s3_staging_dir="s3://b/q")
AWS = dict(type="athena", database="awsdatacatalog", **AWS_EXTRA)
TR_IN = dict(host="db", login="ann", schema="marts")
TR = dict(type="trino", host="db", port=443, user="ann", database="hive", schema="marts", http_scheme="https")
ORA = dict(type="oracle", host="db", port=1521, protocol="tcp", **USER)
MS = dict(type="sqlserver", server="db", port=1433, database="shop", schema="marts", **USER)


def conn(conn_type, fields=(), **extra):
    return {"conn_type": conn_type, **dict(fields), "extra": extra}


# fmt: off
CASES = {
    "postgres password": (
        conn("postgres", LOGIN | dict(port=6543), sslmode="require", keepalives_idle="0", sslrootcert="system"), S,
        PG | dict(password=PW, port=6543, sslmode="require", keepalives_idle=0, sslrootcert="system")),
    "postgres certificate": (
        conn("postgres", LOGIN | dict(password=None), sslcert=CERT.decode(), sslkey="worker:key",
             sslrootcert=b64encode(CERT).decode()), S,
        PG | dict(password="", sslcert=CERT, sslkey=KEY, sslrootcert=CERT)),
    "redshift password": (
        conn("redshift", LOGIN | dict(host=RS["host"]), timeout="30", sslmode="verify-ca", region="eu-west-1"), S,
        RS | USER | dict(connect_timeout=30, sslmode="verify-ca", region="eu-west-1")),
    "redshift iam user": (
        conn("redshift", dict(host=RS["host"], login="ann", schema="shop"), iam=True), S,
        RS | dict(method="iam", user="ann", cluster_id="c1")),
    "redshift serverless role": (
        conn("redshift", dict(host=RS["host"], schema="shop"), iam="true", is_serverless="true",
             serverless_work_group="wg"), S,
        RS | dict(method="iam_role", is_serverless=True, serverless_work_group="wg")),
    "redshift iam keys": (
        conn("redshift", dict(host=RS["host"], schema="shop"), iam=True, db_user="ann", access_key_id="AKIA1",
             secret_access_key=PW, auto_create="true"), S,
        RS | dict(method="iam", user="ann", cluster_id="c1", access_key_id="AKIA1", secret_access_key=PW,
                  autocreate=True)),
    "snowflake token file and session": (
        conn("snowflake", S, **SF_EXTRA, workload_identity_provider="OIDC", token_file_path="worker:jwt",
             session_parameters={"QUERY_TAG": "etl"}), {},
        SF | dict(authenticator="workload_identity", workload_identity_provider="OIDC", token="e.y.j.w.t",
                  query_tag="etl")),
    "snowflake password": (
        conn("snowflake", dict(login="ann", password=PW, **S), extra__snowflake__account="xy1", database="shop",
             region="eu-west-1", warehouse="w", role="r", host="sf.example", port="8443", insecure_mode="False"), {},
        SF | USER | dict(account="xy1.eu-west-1", warehouse="w", role="r", host="sf.example", port=8443,
                         insecure_mode=False)),
    "snowflake key in base64": (
        conn("snowflake", dict(login="ann", **S), **SF_EXTRA, private_key_content=b64encode(KEY).decode(),
             region="us-west-2"), {},
        SF | dict(user="ann", private_key=KEY.decode())),
    "snowflake DER key": (
        conn("snowflake", dict(login="ann", **S), **SF_EXTRA, private_key_content=DER), {},
        SF | dict(user="ann", private_key=DER)),
    "snowflake encrypted key on one line": (
        conn("snowflake", dict(login="ann", password=PW, **S), **SF_EXTRA,
             private_key_content=LOCKED.decode().replace("\n", "\\n")), {},
        SF | dict(user="ann", private_key=LOCKED.decode(), private_key_passphrase=PW)),
    "snowflake key file": (
        conn("snowflake", dict(login="ann", **S), **SF_EXTRA, private_key_file="worker:key"), {},
        SF | dict(user="ann", private_key_path=KEY)),
    "snowflake encrypted key file": (
        conn("snowflake", dict(login="ann", password=PW, **S), **SF_EXTRA, private_key_file="worker:locked"), {},
        SF | dict(user="ann", private_key_path=LOCKED, private_key_passphrase=PW)),
    "snowflake oauth": (
        conn("snowflake", dict(login="app", password=PW, **S), **SF_EXTRA, refresh_token="refresh-me",
             grant_type="refresh_token", token_endpoint="https://xy1.snowflakecomputing.com/oauth/token-request"), {},
        SF | dict(authenticator="oauth", token="refresh-me", oauth_client_id="app", oauth_client_secret=PW)),
    "snowflake access token": (
        conn("snowflake", dict(login="ann", password=PW, **S), **SF_EXTRA, authenticator="programmatic_access_token"),
        {}, SF | dict(user="ann", authenticator="programmatic_access_token", token=PW)),
    "snowflake workload identity": (
        conn("snowflake", S, **SF_EXTRA, workload_identity_provider="AWS"), {},
        SF | dict(authenticator="workload_identity", workload_identity_provider="AWS")),
    "bigquery key file": (
        conn("google_cloud_platform", key_path="worker:account", dataset="marts"), {},
        BQ | dict(method="service-account", project="keys", keyfile=FILES["account"])),
    "bigquery key as JSON text": (
        conn("google_cloud_platform", extra__google_cloud_platform__keyfile_dict=json.dumps(ACCOUNT), project="p"), S,
        BQ | dict(method="service-account-json", project="p", keyfile_json=ACCOUNT)),
    "bigquery key in base64": (
        conn("gcpbigquery", keyfile_dict=b64encode(FILES["account"]).decode(), priority="BATCH", location="EU"), S,
        BQ | dict(method="service-account-json", project="keys", keyfile_json=ACCOUNT, priority="batch",
                  location="EU")),
    "bigquery workload identity": (
        conn("google_cloud_platform", project="p", impersonation_chain="dbt@p.example", scope="a, b"), S,
        BQ | dict(method="oauth", project="p", impersonate_service_account="dbt@p.example", scopes=["a", "b"])),
    "databricks token": (
        conn("databricks", DBX_IN | dict(login="token", password=PW), http_path="/sql/1", catalog="main"), {},
        DBX | dict(token=PW, catalog="main")),
    "databricks token in extra": (conn("databricks", DBX_IN, http_path="/sql/1", token=PW), {}, DBX | dict(token=PW)),
    "databricks oauth": (
        conn("databricks", DBX_IN | dict(login=UUID, password=PW), http_path="/sql/1"), {},
        DBX | dict(auth_type="oauth", client_id=UUID, client_secret=PW)),
    "databricks azure": (
        conn("databricks", DBX_IN | dict(login=UUID, password=PW), http_path="/sql/1", azure_tenant_id="t"), {},
        DBX | dict(auth_type="oauth", azure_client_id=UUID, azure_client_secret=PW)),
    "databricks workload identity": (
        conn("databricks", DBX_IN, http_path="/sql/1", federated_k8s=True, client_id=UUID,
             k8s_projected_volume_token_path="/var/run/dbx/token"), {},
        DBX | dict(auth_type="file-oidc", client_id=UUID, oidc_token_filepath="/var/run/dbx/token")),
    "athena access key": (
        conn("aws", dict(login="AKIA1", password=PW), **AWS_EXTRA, aws_session_token="session-1", poll_interval="0.5",
             lf_tags_database='{"a": "b"}'), {},
        AWS | dict(aws_access_key_id="AKIA1", aws_secret_access_key=PW, aws_session_token="session-1",
                   poll_interval=0.5, lf_tags_database={"a": "b"})),
    "athena workload identity and role": (
        conn("athena", **AWS_EXTRA, role_arn="arn:aws:iam::1:role/r", assume_role_kwargs={"ExternalId": "x"}), {},
        AWS | dict(assume_role_arn="arn:aws:iam::1:role/r", assume_role_external_id="x")),
    "trino no login": (
        conn("trino", TR_IN, catalog="hive", protocol="http"), {},
        TR | dict(method="none", port=8080, http_scheme="http")),
    "trino ldap": (
        conn("trino", TR_IN | dict(host="https://db", password=PW), session_properties={"a": "1"}, verify="false"),
        dict(catalog="hive"), TR | dict(method="ldap", password=PW, session_properties={"a": "1"}, cert=False)),
    "trino jwt": (
        conn("trino", TR_IN, catalog="hive", jwt__token=PW, verify="worker:cert"), {},
        TR | dict(method="jwt", jwt_token=PW, cert=CERT)),
    "trino jwt file": (
        conn("trino", TR_IN, catalog="hive", auth="jwt", jwt__file="worker:jwt"), {},
        TR | dict(method="jwt", jwt_token="e.y.j.w.t", cert=True)),
    "trino certificate": (
        conn("trino", TR_IN, catalog="hive", auth="certs", certs__client_cert_path="worker:cert",
             certs__client_key_path="worker:key"), {},
        TR | dict(method="certificate", client_certificate=CERT, client_private_key=KEY, cert=True)),
    "trino kerberos": (
        conn("trino", TR_IN, catalog="hive", auth="kerberos", kerberos__principal="ann@X", keytab="worker:key",
             kerberos__mutual_authentication="true"), {},
        TR | dict(method="kerberos", principal="ann@X", keytab=KEY, mutual_authentication=True, cert=True)),
    "trino https without a login": (
        conn("trino", TR_IN, catalog="hive", protocol="https"), {}, TR | dict(method="none", cert=True)),
    "spark thrift": (
        conn("spark", dict(host="db")), S, dict(type="spark", method="thrift", host="db", port=10000, **S)),
    "spark hiveserver2": (
        conn("hiveserver2", LOGIN | dict(port=10001), auth_mechanism="LDAP"), {},
        dict(type="spark", method="thrift", host="db", port=10001, schema="shop", auth="LDAP", **USER)),
    "duckdb file": (
        conn("duckdb", dict(host="/data/Shop.duckdb", **S), memory_limit="1GB", extensions=["httpfs"]), {},
        dict(type="duckdb", path="/data/Shop.duckdb", settings={"memory_limit": "1GB"}, extensions=["httpfs"], **S)),
    "duckdb motherduck": (
        conn("duckdb", dict(password=PW, schema="shop")), {}, dict(type="duckdb", path="md:shop", motherduck_token=PW)),
    "mysql": (
        conn("mysql", LOGIN, charset="utf8mb4"), {},
        dict(type="mysql", server="db", port=3306, username="ann", password=PW, schema="shop", charset="utf8mb4")),
    "starrocks": (
        conn("mysql", LOGIN), dict(type="starrocks"),
        dict(type="starrocks", host="db", port=9030, username="ann", password=PW, schema="shop")),
    "oracle service": (
        conn("oracle", LOGIN, service_name="pdb"), {}, ORA | dict(service="pdb", database="pdb", schema="shop")),
    "oracle proxy user": (
        conn("oracle", LOGIN | dict(login="ann[bob]"), thick_mode=True), {},
        ORA | dict(user="ann[bob]", service="shop", database="shop", schema="bob")),
    "oracle sid": (
        conn("oracle", LOGIN, sid="xe"), {}, ORA | dict(schema="shop", connection_string=(
            "(DESCRIPTION=(ADDRESS=(PROTOCOL=tcp)(HOST=db)(PORT=1521))(CONNECT_DATA=(SID=xe)))"))),
    "oracle dsn": (
        conn("oracle", LOGIN | dict(schema=None), dsn="db/pdb"), {},
        ORA | dict(schema="ann", connection_string="db/pdb")),
    "exasol": (
        conn("exasol", LOGIN, encryption="False", socket_timeout="9"), dict(threads="2"),
        dict(type="exasol", dsn="db:8563", dbname="shop", schema="shop", encryption=False, socket_timeout=9, threads=2,
             **USER)),
    "teradata": (
        conn("teradata", LOGIN | dict(schema=None, port=1026), tmode="TERA", sslca="worker:cert"), {},
        dict(type="teradata", host="db", port="1026", schema="ann", tmode="TERA", sslca=CERT, **USER)),
    "vertica": (
        conn("vertica", LOGIN, connection_load_balance=False, connection_timeout="9", backup_server_node="b1,b2"), S,
        dict(type="vertica", host="db", port=5433, username="ann", password=PW, database="shop", timeout=9,
             connection_load_balance=False, backup_server_node=["b1", "b2"], **S)),
    "clickhouse generic": (
        conn("generic", LOGIN, clickhouse="True"), {},
        dict(type="clickhouse", host="db", port=9000, driver="native", schema="shop", **USER)),
    "clickhouse provider": (
        conn("clickhouse", LOGIN, secure=True, session_settings={"max_threads": 2}), {},
        dict(type="clickhouse", host="db", port=8443, secure=True, schema="shop", custom_settings={"max_threads": 2},
             **USER)),
    "clickhouse on a TLS port": (
        conn("clickhouse", LOGIN | dict(port=8443)), {},
        dict(type="clickhouse", host="db", port=8443, secure=True, schema="shop", **USER)),
    "sqlserver generic": (
        conn("generic", LOGIN | S, database="shop", driver="FreeTDS"), {}, MS | dict(driver="FreeTDS")),
    "sqlserver provider": (
        conn("mssql", LOGIN, TrustServerCertificate="yes", encryption="require"), S,
        MS | dict(driver="ODBC Driver 18 for SQL Server", trust_cert=True, encrypt=True)),
}
# fmt: on


def build_case(name, folder):
    """Return the case's profile, and the target expected of it."""
    connection, args, expected = CASES[name]
    for file, content in FILES.items():
        (folder / file).write_bytes(content)
    extra = json.dumps(connection["extra"]).replace("worker:", f"{folder}/")
    return profile_of(connection | {"extra": extra}, args), expected
