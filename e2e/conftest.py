"""Fixtures for tests on a real cluster, Airflow and Postgres.

The cluster outlives pytest, and several sessions can share it: each has its own Airflow, namespace and databases.
`--keep NAME` leaves the session's Airflow running for the next run with that name. `make down` ends everything.
"""

import secrets
from contextlib import ExitStack, suppress

import pytest

from cosmos_k8s.backends.local.environments import build_environment, usual_requirements
from cosmos_k8s.sandbox.deployment import Deployment
from cosmos_k8s.sandbox.offline import find_engine
from cosmos_k8s.sandbox.server import COMPONENTS
from cosmos_k8s.sandbox.system import locked
from e2e.harness.airflow import Airflow
from e2e.harness.kube import Kube
from e2e.harness.sandbox import bring_up
from e2e.harness.warehouse import warehouses


def pytest_addoption(parser):
    parser.addoption("--keep", metavar="NAME", help="reuse the Airflow of this name, and leave it running")
    parser.addoption("--drop", action="store_true", help="with --keep: remove that Airflow after this run")
    parser.addoption("--mode", default="kubernetes", help="the execution mode of the DAGs under test")
    parser.addoption("--yes", action="store_true", help="install the offline engine if it is needed")


def pytest_collection_modifyitems(config, items):
    # These start a second Airflow, which would take CPU from every test after them.
    items.sort(key=lambda item: item.path.parent.name == "artifacts")
    if config.getoption("--mode") != "kubernetes":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("own_pods")])
        items[:] = [item for item in items if not item.get_closest_marker("own_pods")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Show the state and logs of a failed test's DAG runs, which are gone once it is torn down."""
    report = yield
    if report.when == "call" and report.failed and "airflow" in item.funcargs:
        with suppress(Exception):
            for dag in item.funcargs["airflow"].dags.values():
                report.sections += [(f"{run.dag_id} {run.run_id}", run.describe()) for run in dag.runs()]
    return report


@pytest.fixture(scope="session")
def engine(pytestconfig):
    engine = find_engine()
    if (missing := engine.to_install()) and not pytestconfig.getoption("--yes"):
        pytest.fail(f"The offline engine must be installed ({missing}). Pass --yes, or run `make e2e`.")
    return engine


@pytest.fixture(scope="session")
def _sandbox(engine):
    build_environment(usual_requirements("postgres"), None)  # for VIRTUALENV, while there is a route out
    return bring_up(engine)


@pytest.fixture(scope="session")
def postgres(_sandbox):
    return _sandbox[0]


@pytest.fixture(scope="session")
def images(_sandbox):
    return _sandbox[1]


@pytest.fixture(scope="session")
def cluster(postgres):
    return postgres.cluster


@pytest.fixture(scope="session")
def _session(postgres, pytestconfig):
    # A session that was killed has left its Airflow behind, and its lock free.
    for home in postgres.cluster.home.glob("airflow/run-*"):
        with suppress(BlockingIOError), locked(home.name, wait=False):
            Deployment(postgres, home.name).remove()
    keep = pytestconfig.getoption("--keep")
    deployment = Deployment(postgres, f"kept-{keep}" if keep else f"run-{secrets.token_hex(3)}")
    with locked(deployment.name), ExitStack() as stack:
        if not keep or pytestconfig.getoption("--drop"):
            stack.callback(deployment.remove)
        yield deployment, deployment.start(*COMPONENTS)


@pytest.fixture
def airflow(_session, request):
    deployment, api = _session
    airflow = Airflow(deployment, api, request.node.name, request.config.getoption("--mode"))
    yield airflow
    airflow.close()
    # So that one test's failure is not also the next one's.
    everything = ("pods,secrets,resourcequotas,limitranges", "--all", "--grace-period=1", "--wait=false")
    deployment.cluster.kubectl(f"--namespace={deployment.name}", "delete", *everything)


@pytest.fixture
def kube(_session, cluster):
    kube = Kube(cluster, _session[0].name)
    yield kube
    kube.close()


@pytest.fixture
def new_warehouse(_session, postgres):
    yield from warehouses(postgres, *_session)


@pytest.fixture
def warehouse(new_warehouse):
    return new_warehouse()
