"""Every Python example in the manual runs, on the shop project, and every link leads somewhere."""

import ast
import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, task
from airflow.serialization import serialized_objects

import cosmos_k8s
from cosmos_k8s import DbtDag, DbtTaskGroup, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig
from cosmos_k8s.airflow.dag.loading import load_graph
from cosmos_k8s.airflow.operators.base import DbtOperator
from cosmos_k8s.backends.local.cache import cache_dir

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
CONFIGS = {
    ProjectConfig: "project_config",
    ProfileConfig: "profile_config",
    ExecutionConfig: "execution_config",
    RenderConfig: "render_config",
}
SERIALIZER = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG


@pytest.fixture(scope="module")
def dags(tmp_path_factory, dbt_bin):
    """A DAGs folder that has the project, and its manifest wherever an example looks for it."""
    dags = tmp_path_factory.mktemp("dags")
    shop = shutil.copytree(ROOT / "examples/shop", dags / "shop", ignore=shutil.ignore_patterns("target", "dbt_*s"))
    shutil.copytree(shop / "packages", shop / "dbt_packages")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(dags / "cache"))
        patch.setenv("PATH", f"{dbt_bin.parent}:{os.environ['PATH']}")
        patch.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps({"conn_type": "duckdb", "host": str(dags / "shop.duckdb")}))
        profile = ProfileConfig(conn_id="warehouse", profile_args={"schema": "analytics"})
        load_graph(ProjectConfig(shop), profile, ExecutionConfig(), RenderConfig())
        for folder in (dags, shop):
            shutil.copy(next(cache_dir("manifests").rglob("*.json")), folder / "manifest.json")
        (shop / "image.txt").write_text("shop:1\n")
        yield dags


def run(code, names):
    """Return what an example makes: the values of its expressions, and of the names that it sets."""
    before, made = dict(names), []
    for statement in ast.parse(code).body:
        if isinstance(statement, ast.Expr):
            made.append(eval(ast.unparse(statement), names))
        else:
            exec(ast.unparse(statement), names)
    return made + [value for name, value in names.items() if value is not before.get(name)]


def edges(dag):
    return {(task.task_id, child) for task in dag.tasks for child in task.downstream_task_ids}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_a_dag_that_airflow_takes_and_pods_with_its_image(name, dags, capsys):
    # What a fragment takes from the rest of its page.
    names = {name: getattr(cosmos_k8s, name) for name in cosmos_k8s.__all__}
    names |= {name: EmptyOperator(task_id=name) for name in ("ingest", "publish", "load_orders", "refresh_dashboard")}
    names |= {"Path": Path, "PythonOperator": PythonOperator, "task": task, "__file__": str(dags / "dag.py")}
    names |= {"image": "shop:1", "project": ProjectConfig(manifest_path=dags / "manifest.json")}
    names["profile"] = ProfileConfig(conn_id="warehouse")
    usual = {"project_config": names["project"], "profile_config": names["profile"]}
    usual["execution_config"] = ExecutionConfig(image="shop:1", artifact_store=dags / "store")
    names["dag"] = given = DbtDag("shop", **usual)
    given_edges = edges(given)

    made = run(EXAMPLES[name].replace("/opt/airflow/dags", str(dags)), names)
    settings = {CONFIGS[type(value)]: value for value in made if type(value) in CONFIGS}
    settings |= {"operator_args": names["operator_args"]} if "operator_args" in names else {}
    shown = [value for value in made if isinstance(value, DAG)]
    shown += [value.dag for value in made if isinstance(value, DbtTaskGroup)]
    shown += [DbtDag("with_its_settings", **usual | settings)] if settings else []
    shown += [given] if edges(given) != given_edges else []
    for operator in made:
        if isinstance(operator, DbtOperator) and not operator.has_dag():
            operator.dag = DAG("alone")
            shown.append(operator.dag)
    assert shown or "kind: Pod" in capsys.readouterr().out, "The example has no effect."

    for dag in shown:
        dag.validate()
        assert SERIALIZER.from_dict(SERIALIZER.to_dict(dag)).task_dict.keys() == dag.task_dict.keys()
        for operator in dag.tasks:
            if isinstance(operator, DbtOperator) and (image := operator.execution_config.image):
                assert yaml.safe_load(operator.render_pod())["spec"]["containers"][0]["image"] == image


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
