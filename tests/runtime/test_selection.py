import json

import pytest

from cosmos_k8s.execution.verdict import judge
from cosmos_k8s.protocol.requests import BuildNodes, Prepare, StateComparison

A, B, SEED = "model.shop.a", "model.shop.b", "seed.shop.s"
BOTH, UNIT, EXPOSURE = "test.shop.both", "unit_test.shop.a.u", "exposure.shop.e"
PARENTS = {A: [], B: [], SEED: [], BOTH: [A, B], UNIT: [A]}
YAML = {
    "unit_tests": [{"name": "u", "model": "a", "given": [], "expect": {"rows": [{"x": 1}]}}],
    "exposures": [{"name": "e", "type": "dashboard", "owner": {"name": "o"}, "depends_on": ["ref('a')"]}],
}
FILES = {
    "models/a.sql": "select 1 as x",
    "models/b.sql": "select 1 as x",
    "models/a.yml": json.dumps(YAML),
    "seeds/s.csv": "x\n1\n",
    "tests/both.sql": "select * from {{ ref('a') }} except select * from {{ ref('b') }}",
}
CAUTIOUS = {"dbt_project.yml": "{name: shop, profile: shop, flags: {indirect_selection: cautious}}"}


def prepare(listed=(*PARENTS, EXPOSURE), **fields):
    return Prepare(nodes=[uid for uid in listed if uid in PARENTS], parents=PARENTS, listed=list(listed), **fields)


@pytest.mark.parametrize(
    ("env", "flags"),
    [
        ({"DBT_EXCLUDE_RESOURCE_TYPES": "unit_test exposure"}, []),
        ({"DBT_ENGINE_RESOURCE_TYPES": "seed unit_test", "DBT_RESOURCE_TYPES": "model"}, []),
        (
            {"DBT_RESOURCE_TYPES": "seed"},
            ["--resource-type", "model", "test", "--resource-types=seed", "--exclude-resource-type", "seed"],
        ),
    ],
)
def test_prepare_selects_the_resource_types_that_dbt_builds(project, mode, env, flags):
    project.write(FILES)
    built = sorted(row["unique_id"] for row in project.dbt("build", *flags, env=env))
    report = project.run(prepare(), env=env, command_flags=flags, **mode)
    assert (judge(prepare(), report), report.resolved.selected) == (None, built)


def test_a_misspelt_resource_type_fails_prepare(project, mode):
    project.write(FILES)
    assert "modle" in judge(prepare(), project.run(prepare(), env={"DBT_RESOURCE_TYPES": "modle"}, **mode)).message


def test_a_task_leaves_out_the_types_that_its_own_environment_excludes(project, mode):
    project.copy("excluded-unit-tests")
    job = BuildNodes(nodes=["model.p.a", "unit_test.p.a.u"])
    report = project.run(job, env={"DBT_EXCLUDE_RESOURCE_TYPES": "unit_test"}, **mode)
    assert (judge(job, report), list(report.results)) == (None, ["model.p.a"])


@pytest.mark.parametrize(("files", "flags"), [(CAUTIOUS, []), ({}, ["--indirect-selection", "cautious"])])
def test_indirect_selection_that_the_manifest_does_not_hold_leaves_a_test_out(project, mode, files, flags):
    project.write(FILES | files)
    job = prepare([A, UNIT, BOTH], selection=["--select", "a"])
    assert project.run(job, command_flags=flags, **mode).resolved.selected == [A, UNIT]


def test_a_test_that_dbt_would_run_and_that_has_no_task_fails_prepare(project):
    project.write(FILES | CAUTIOUS)
    job = prepare([A, UNIT, SEED, EXPOSURE], selection=["--exclude", "b"])
    message = judge(job, project.run(job)).message
    assert BOTH in message
    assert "test_indirect_selection" in message


@pytest.mark.parametrize("fields", [{"select": ["a salez"]}, {"exclude": ["salez"]}])
def test_a_term_that_matches_nothing_is_logged_and_fails_with_warn_error(project, mode, fields):
    project.write(FILES)
    job = prepare(**fields)
    assert judge(job, project.run(job, **mode)) is None
    assert "'salez' does not match" in project.log
    assert "'salez' does not match" in judge(job, project.run(job, global_flags=["--warn-error"], **mode)).message


def test_a_state_selector_that_matches_nothing_is_logged(project):
    project.write(FILES)
    project.dbt("compile", "--select", "b")
    state = {"manifest.json": (project.folder / "plain/manifest.json").read_text()}
    project.run(prepare(comparison=StateComparison(selectors=["state:new"])), state=state)
    assert "'state:new' does not match" in project.log


def test_a_warning_from_parsing_is_logged_and_fails_with_warn_error(project, mode):
    project.write(FILES | {"models/gone.yml": "models: [{name: gone}]"})
    assert judge(prepare(), project.run(prepare(), **mode)) is None
    assert "node for patch with name 'gone'" in project.log
    project.cache = b""  # no prepare is given one
    assert "'gone'" in judge(prepare(), project.run(prepare(), global_flags=["--warn-error"], **mode)).message
