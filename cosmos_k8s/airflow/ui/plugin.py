"""Adds the report to each DAG run in the UI. Every Airflow process imports this, so the rest waits for a request."""

from typing import Any
from urllib.parse import urlsplit

from airflow.plugins_manager import AirflowPlugin

from cosmos_k8s.airflow.compat.versions import conf

PREFIX = "/cosmos-k8s"


class _Routes:
    _app: Any = None

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if self._app is None:
            from cosmos_k8s.airflow.ui.routes import create_app

            self._app = create_app(scope["app"])
        await self._app(scope, receive, send)


class ReportPlugin(AirflowPlugin):
    name = "cosmos_k8s"
    fastapi_apps = [{"name": "dbt report", "app": _Routes(), "url_prefix": PREFIX}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "dbt report",
            "destination": "dag_run",
            "url_route": "dbt_report",
            "href": urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
            + f"{PREFIX}/report/{{DAG_ID}}/{{RUN_ID}}",
        }
    ]
