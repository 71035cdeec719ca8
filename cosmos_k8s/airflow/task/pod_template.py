"""Reads a pod template as Kubernetes would.

The provider passes over a missing file or an unknown field, and refuses `cpu: 1`.
"""

from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import ApiClient, Configuration

from cosmos_k8s.errors import ConfigError
from cosmos_k8s.settings.values import from_plain, to_plain


def read_pod_template(file: str | None, given: Any) -> Any:
    """Return a checked `pod_template_dict`, or None. The file wins, as it does in KubernetesPodOperator."""
    where = f"pod_template_file {file}" if file else "pod_template_dict"
    if isinstance(text := file or given, str) and "{{" in text:
        return None  # outside a run, where nothing is rendered
    try:
        given = yaml.safe_load(Path(file).read_bytes()) if file else given
    except OSError as error:
        raise ConfigError(f"{where}: {error.strerror}. Give a path that exists where the task runs.") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{where} is not valid YAML for one pod: {error}") from None
    if file and not given:
        raise ConfigError(f"{where} is empty; write a pod in it, or drop the argument.")
    pod = from_plain(to_plain(given, "V1Pod", f"{where}: pod"), "V1Pod", f"{where}: pod")
    return ApiClient(Configuration()).sanitize_for_serialization(pod)
