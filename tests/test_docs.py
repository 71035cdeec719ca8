"""Every Python example in the manual runs, on the shop project, and every link leads somewhere."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import task

import cosmos_k8s
from cosmos_k8s.airflow.dag.loading import load_graph
from cosmos_k8s.backends.local.cache import cache_dir

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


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
        profile = cosmos_k8s.ProfileConfig(conn_id="warehouse", profile_args={"schema": "analytics"})
        load_graph(cosmos_k8s.ProjectConfig(shop), profile, cosmos_k8s.ExecutionConfig(), cosmos_k8s.RenderConfig())
        for folder in (dags, shop):
            shutil.copy(next(cache_dir("manifests").rglob("*.json")), folder / "manifest.json")
        (shop / "image.txt").write_text("shop:1\n")
        yield dags


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, dags):
    given = {name: getattr(cosmos_k8s, name) for name in cosmos_k8s.__all__}
    given |= {name: EmptyOperator(task_id=name) for name in ("ingest", "publish", "load_orders", "refresh_dashboard")}
    given |= {"Path": Path, "PythonOperator": PythonOperator, "task": task, "__file__": str(dags / "dag.py")}
    given["image"], given["project"] = "shop:1", cosmos_k8s.ProjectConfig(manifest_path=dags / "manifest.json")
    given["profile"] = cosmos_k8s.ProfileConfig(conn_id="warehouse")
    configs = {"project_config": given["project"], "profile_config": given["profile"]}
    given["dag"] = cosmos_k8s.DbtDag("shop", **configs, execution_config=cosmos_k8s.ExecutionConfig(image="shop:1"))
    exec(EXAMPLES[name].replace("/opt/airflow/dags", str(dags)), given)
    sales = given["dag"].task_for("sales")
    assert not sales.execution_config.execution_mode.has_pods or "name: collector" in sales.render_pod()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
