import pytest

from cosmos_k8s.protocol.requests import BuildNodes


@pytest.mark.parametrize(
    ("invocation", "empty"),
    [
        ({"command_flags": ["--empty"]}, True),
        ({"env": {"DBT_EMPTY": "yes"}}, True),
        ({"env": {"DBT_EMPTY": "yes"}, "command_flags": ["--no-empty"]}, False),
    ],
)
def test_a_job_says_when_dbt_builds_empty_tables(project, invocation, empty):
    project.write({"models/a.sql": "select 1 as x", "models/b.sql": "select * from {{ ref('a') }}"})
    report = project.run(BuildNodes(nodes=["model.shop.a", "model.shop.b"]), **invocation)
    assert (report.modes, project.sql("select x from analytics.b")) == ((["empty"], []) if empty else ([], [[1]]))
