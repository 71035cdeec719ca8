"""`make e2e-helm`. It is a session of its own, since Airflow's image must be built before the network is joined."""

import secrets

import pytest

from cosmos_k8s.sandbox.api import AirflowApi
from e2e.harness.airflow import Airflow
from e2e.harness.kube import Kube
from e2e.harness.sandbox import bring_up
from e2e.helm.deployed import IMAGE, TAG, DeployedAirflow, build_image


@pytest.fixture(scope="session")
def _sandbox(engine, request):
    engine.start(print)
    if any("_session" in test.fixturenames for test in request.session.items):
        build_image(engine)
    return bring_up(engine)


@pytest.fixture(scope="session")
def _session(postgres, cluster):
    cluster.load(f"{IMAGE}:{TAG}")
    name = f"helm-{secrets.token_hex(3)}"
    kube = Kube(cluster, name)
    kube.close()
    deployed = DeployedAirflow(postgres, kube, name)
    try:
        deployed.install({"cosmos_k8s.namespace": f"{name}-dbt"})
        yield deployed, AirflowApi(deployed)
    finally:
        deployed.remove()


@pytest.fixture
def airflow(_session, request):
    return Airflow(*_session, request.node.name, "kubernetes")
