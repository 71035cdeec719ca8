"""A namespace as a careful administrator would give it to Airflow: restricted, and with the fewest rights that work."""

from typing import Any

import yaml

from cosmos_k8s.backends.kubernetes.probes import RULES
from cosmos_k8s.sandbox.cluster import Cluster


def create_namespace(cluster: Cluster, name: str) -> dict[str, Any]:
    """Create the namespace, and return a kubeconfig for its service account `airflow`."""
    rbac = "rbac.authorization.k8s.io"
    metadata = {"name": "airflow", "namespace": name}
    cluster.apply(
        {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
        },
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "Role",
            "metadata": metadata,
            "rules": [{"apiGroups": [""], "resources": [kind], "verbs": verbs} for kind, verbs in RULES.items()],
        },
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "airflow"},
            "subjects": [{"kind": "ServiceAccount", **metadata}],
        },
    )
    token = cluster.kubectl("create", "token", "airflow", f"--namespace={name}", "--duration=720h").strip()
    (server,) = yaml.safe_load(cluster.kubeconfig.read_text())["clusters"]
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [server],
        "users": [{"name": "airflow", "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": server["name"], "user": "airflow", "namespace": name}}],
        "current-context": name,
    }
