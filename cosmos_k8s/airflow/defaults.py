"""The cluster-wide defaults in the [cosmos_k8s] section of Airflow's configuration. provider.py lists them."""

import json
from typing import Any

from cosmos_k8s.airflow.compat.versions import conf
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.provider import OPTIONS, SECTION


def default(name: str) -> str | None:
    return conf.get(SECTION, name, fallback="").strip() or None


def default_sizes() -> dict[str, dict[str, Any]]:
    problem = f"[{SECTION}] sizes must be JSON that maps each name to its arguments, such as {OPTIONS['sizes'][1]}"
    try:
        sizes = json.loads(default("sizes") or "{}")
    except ValueError as error:
        raise ConfigError(f"{problem}: {error}.") from None
    if not (isinstance(sizes, dict) and all(isinstance(size, dict) for size in sizes.values())):
        raise ConfigError(f"{problem}.")
    return sizes
