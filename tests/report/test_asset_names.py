import pytest

from cosmos_k8s.report.assets import asset_name, table_uri
from cosmos_k8s.settings.config import ProfileConfig


@pytest.mark.parametrize(
    ("target", "namespace"),
    [
        ({"type": "postgres", "host": "db", "port": 6432}, "postgres://db:6432"),
        ({"type": "redshift", "host": "db", "port": None}, "redshift://db:5439"),
        ({"type": "bigquery"}, "bigquery"),
        ({"type": "snowflake", "account": "xy123"}, "snowflake://xy123.us-west-1.aws"),
        ({"type": "snowflake", "account": "xy123.eu-west-1"}, "snowflake://xy123.eu-west-1.aws"),
        ({"type": "snowflake", "account": "xy123.east-us-2.azure"}, "snowflake://xy123.east-us-2.azure"),
        ({"type": "snowflake", "account": "org-prod.privatelink"}, "snowflake://org-prod"),
        ({"type": "spark", "host": "db", "method": "thrift"}, "spark://db:10001"),
        ({"type": "sqlserver", "server": "db"}, "mssql://db:1433"),
        ({"type": "athena", "region_name": "eu-west-1"}, "awsathena://athena.eu-west-1.amazonaws.com"),
        ({"type": "glue", "region": "eu-west-1", "role_arn": "arn:aws:iam::42:role/x"}, "arn:aws:glue:eu-west-1:42"),
    ],
)
def test_a_table_has_the_address_that_cosmos_gives_it(target, namespace):
    assert table_uri(target, "shop", "marts", "big orders") == f"{namespace}/shop/marts/big%20orders"


def test_an_unknown_address_is_not_guessed():
    assert table_uri({"type": "oracle", "host": "db"}, "a", "b", "c") is None
    assert table_uri({"type": "postgres"}, "a", "b", "c") is None
    assert table_uri({"type": "postgres", "host": "db"}, None, "b", "c") is None


def test_a_stable_name_is_ascii_and_has_no_scheme():
    assert asset_name("warehouse", "model.shop.orders") == "warehouse/model.shop.orders"
    assert asset_name("a:b/c", "model.shop.売") == "a%3Ab%2Fc/model.shop.%E5%A3%B2"


@pytest.mark.parametrize(
    ("settings", "prefix"),
    [
        ({"conn_id": "w", "profile_args": {"threads": 4}}, "w"),
        ({"conn_id": "w", "profile_args": {"dataset": "a/b", "project": "p"}}, "w/database=p/schema=a%2Fb"),
        ({"secret_name": "s", "target_name": "ci"}, "s/target=ci"),
        ({"profiles_yml_filepath": "profiles.yml", "target_name": "ci"}, "ci"),
    ],
)
def test_a_tables_full_name_has_what_its_profile_says_of_its_place_and_a_sources_has_not(settings, prefix):
    assert asset_name(ProfileConfig(**settings), "model.shop.orders") == f"{prefix}/model.shop.orders"
    assert asset_name(ProfileConfig(**settings), "source.shop.raw.a") == f"{prefix.partition('/')[0]}/source.shop.raw.a"
