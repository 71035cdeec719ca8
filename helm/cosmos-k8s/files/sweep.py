"""Deletes dbt pods that ended long ago or never started. One that runs ends by its own deadline."""

import json
import os
import ssl
import sys
import time
from datetime import datetime
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def call(method, path="", body=None, **query):
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    url = f"{server}/api/v1/namespaces/{(ACCOUNT / 'namespace').read_text()}/pods{path}?{urlencode(query)}"
    opener = build_opener(ProxyHandler({}), HTTPSHandler(context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt")))
    headers = {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}", "Content-Type": "application/json"}
    request = Request(url, body and json.dumps(body).encode(), headers, method=method)
    with opener.open(request, timeout=60) as response:
        return json.load(response)


def pods():
    query = {"labelSelector": "app.kubernetes.io/managed-by=cosmos-k8s", "limit": 50, "continue": ""}
    while True:
        page = call("GET", **query)
        yield from page["items"]
        query["continue"] = page["metadata"].get("continue")
        if not query["continue"]:
            return


def is_stray(pod, seconds):
    metadata, status = pod["metadata"], pod["status"]
    annotations = metadata.get("annotations", {})
    # Another pod may carry the label, to come under the network policy.
    if "cosmos-k8s/task-id" not in annotations or status["phase"] == "Running":
        return False
    if status["phase"] != "Pending" and "cosmos-k8s/keep" in annotations:
        return False
    ends = [each["state"].get("terminated", {}).get("finishedAt") for each in status.get("containerStatuses", ())]
    last = max(filter(None, [metadata["creationTimestamp"], *ends]))
    return time.time() - datetime.strptime(last, "%Y-%m-%dT%H:%M:%S%z").timestamp() > seconds


for pod in pods():
    if is_stray(pod, float(sys.argv[1]) * 3600):
        print("Deleting", pod["metadata"]["name"])
        # Not if it has started since it was listed, or a new pod has taken its name.
        unchanged = {key: pod["metadata"][key] for key in ("uid", "resourceVersion")}
        try:
            call("DELETE", f"/{pod['metadata']['name']}", {"preconditions": unchanged})
        except HTTPError as error:
            if error.code not in (404, 409):
                raise
