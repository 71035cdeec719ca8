"""A DAG file that Airflow loads to run one task makes few tasks, and users' code cannot tell."""

import pytest

from cosmos_k8s.airflow.compat.versions import load_dags

RUNNING = "a.models.orders_model_build"
FILE = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG
from cosmos_k8s import *

def group(name):
    return DbtTaskGroup(
        name,
        project_config=ProjectConfig(manifest_path={manifest!r}),
        profile_config=ProfileConfig(conn_id="warehouse"),
        render_config=RenderConfig(group_nodes_by_folder=True, test_behavior={behavior!r}),
    )

with DAG("shop") as dag:
    before = EmptyOperator(task_id="before")
    a, b = group("a"), group("b")
    before >> a >> b >> EmptyOperator(task_id="after")
    dag.description = repr({expression})
"""


@pytest.fixture
def load(awkward_manifest, tmp_path):
    def load(expression, running, behavior="build"):
        file = tmp_path / "shop.py"
        file.write_text(FILE.format(manifest=str(awkward_manifest), expression=expression, behavior=behavior))
        with pytest.MonkeyPatch.context() as patch:
            if running:
                patch.setenv("_AIRFLOW_PARSING_CONTEXT_TASK_ID", running)
            bag = load_dags(str(file))
        assert not bag.import_errors
        return bag.dags["shop"]

    return load


def edges(dag):
    return {task.task_id: (task.upstream_task_ids, task.downstream_task_ids) for task in dag.tasks}


@pytest.mark.parametrize(
    ("running", "behavior"), [(RUNNING, "build"), ("b.models.orders.lines.test", "after_each"), ("after", "build")]
)
def test_few_tasks_are_made_until_something_reads_the_dag(load, running, behavior):
    whole, dag = load("None", None, behavior), load("None", running, behavior)
    assert dict.__len__(dag.task_dict) < len(whole.tasks) / 2
    task = dict.__getitem__(dag.task_dict, running)
    assert (task.upstream_task_ids, task.downstream_task_ids) == edges(whole)[running]
    assert edges(dag) == edges(whole)


@pytest.mark.parametrize(
    "expression",
    [
        "len(dag.tasks)",
        "sorted(dag.task_ids)",
        "sorted(dict(dag.task_dict))",
        "[dag.has_task(name) for name in ('b.models.totals_model_build', 'b.models', 'b.nothing')]",
        "dag.get_task('b.models.totals_model_build').task_id",
        "sorted(task.task_id for task in b)",
        "sorted(b.children['b.models'].children)",
        "sorted(dag.task_group_dict)",
        "sorted(before.get_flat_relative_ids())",
        "sorted((before >> b.task_for('orders')).upstream_task_ids)",
        "len(a.tasks_map)",
    ],
)
def test_the_file_finds_and_wires_tasks_as_it_does_when_parsed(load, expression):
    whole, dag = load(expression, None), load(expression, RUNNING)
    assert (dag.description, edges(dag)) == (whole.description, edges(whole))


def test_an_untested_airflow_gets_every_task_at_once(load, monkeypatch):
    whole = load("None", None)
    monkeypatch.setattr("airflow.__version__", "3.99.0")
    dag = load("None", RUNNING)
    assert type(dag.task_dict) is dict
    assert edges(dag) == edges(whole)


def test_a_loader_that_has_moved_gets_every_task(load, monkeypatch):
    whole = load("None", None)
    monkeypatch.setattr("cosmos_k8s.airflow.compat.lazy_tasks._LOADER", ("airflow.elsewhere",))
    dag = load("None", RUNNING)
    assert dict.__len__(dag.task_dict) == len(whole.tasks)
    assert edges(dag) == edges(whole)
