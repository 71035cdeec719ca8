"""Serves the report in Airflow's API server, which leaves it to a plugin to ask who may read."""

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import HTMLResponse

from cosmos_k8s.airflow.ui.records import read_run
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.report.page import POLICY, render_page

# The page shows something of each.
_SHOWN = (None, DagAccessEntity.RUN, DagAccessEntity.TASK_INSTANCE, DagAccessEntity.XCOM)


def create_app(airflow: FastAPI) -> FastAPI:
    app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET", entity)) for entity in _SHOWN])
    app.state = airflow.state

    @app.get("/report/{dag_id}/{run_id:path}")
    def report(dag_id: str, run_id: str) -> HTMLResponse:
        try:
            page = render_page(read_run(dag_id, run_id))
        except ConfigError as error:
            raise HTTPException(404, str(error)) from None
        return HTMLResponse(page, headers={"Content-Security-Policy": POLICY, "Cache-Control": "no-store"})

    return app
