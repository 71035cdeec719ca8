"""The contract of every backend, for pods and warm pods, with Airflow's rights and without Airflow."""

import json
import secrets

import pytest
from kubernetes import client, config

from cosmos_k8s.backends.kubernetes.client import Cluster
from cosmos_k8s.backends.kubernetes.listener import PodListener
from cosmos_k8s.backends.pod.backend import PodBackend
from cosmos_k8s.backends.warm.backend import WarmBackend
from cosmos_k8s.execution.spec import PodSettings, TaskInstance, TaskSpec, WarmSettings
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.protocol.requests import BuildNodes, Invocation
from e2e.faults.support import TABLE, project
from e2e.harness.gate import HELD, Gate
from tests.backends.contract import ORDERS, BackendContract

MODEL = TABLE + "{{ config(pre_hook=\"select nextval('public.runs')\") }}" + HELD


class OnTheCluster:
    patience = 4

    def __init__(self, kubeconfig, namespace, image, warehouse, warm):
        api = client.CoreV1Api(config.new_client_from_config(str(kubeconfig)))
        self.cluster, self.image, self.warehouse = Cluster(api, lambda: api, namespace), image, warehouse
        self.warm = WarmSettings(wanted=True, identity=(), claims=("*",)) if warm else None
        warehouse.sql("create sequence public.runs")
        self.gate = Gate(warehouse)
        self.open = self.gate.open

    def spec(self, task_id, claims):
        """Each task is of a DAG of its own."""
        name, labels = self.warehouse.name, {"dag_id": task_id, "run_id": "one", "task_id": task_id}
        target = {"type": "postgres", "host": self.warehouse.host, "port": 5432, "schema": "analytics"}
        target |= {"user": name, "dbname": name, "password": self.warehouse.password}
        profile = Profile({"profiles.yml": json.dumps({"shop": {"outputs": {"prod": target}}}).encode()}, None, "prod")
        manifest = {
            "metadata": {"name": f"{task_id}-{secrets.token_hex(4)}", "labels": labels},
            "spec": {"containers": [{"name": "base", "image": self.image.tag}], "restartPolicy": "Never"},
        }
        return TaskSpec(
            task=TaskInstance(**labels, prepare_id="prepare"),
            subject=task_id,
            request=BuildNodes(invocation=Invocation(project_flags=profile.flags), nodes=[ORDERS]),
            where=PodSettings(manifest=manifest, warm=self.warm),
            profile=profile,
            claims=claims,
        )

    def backend(self, spec, host):
        kind = WarmBackend if self.warm else PodBackend
        return kind(self.cluster, spec.where.manifest["metadata"]["labels"], host, PodListener())

    def wait_for_run(self, number):
        self.gate.wait_for("orders")

    def runs(self):
        return self.warehouse.sql("select case when is_called then last_value else 0 end from public.runs")[0][0]


class TestOnTheCluster(BackendContract):
    @pytest.fixture(params=["pod", "warm"])
    def place(self, airflow, kube, images, warehouse, request):
        image = images(project(orders=MODEL))
        place = OnTheCluster(airflow.server.kubeconfig, kube.namespace, image, warehouse, request.param == "warm")
        yield place
        place.open()
