"""`cosmos-k8s demo`: one real DAG run on a throwaway kind cluster, from nothing and back to nothing."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import psutil
import typer
from rich.console import Console
from rich.text import Text

from cosmos_k8s.cli.demo_dag import CONN_ID, DAG_ID, Warehouse, dag_source, given_warehouse, own_warehouse
from cosmos_k8s.cli.demo_local import local_run
from cosmos_k8s.cli.demo_view import follow, print_outcome
from cosmos_k8s.image.programs import shipped
from cosmos_k8s.image.project import stage
from cosmos_k8s.image.recipe import Recipe, build_image
from cosmos_k8s.sandbox.api import AirflowApi, DagRun
from cosmos_k8s.sandbox.cluster import Cluster
from cosmos_k8s.sandbox.deployment import Deployment, ensure_cluster, remove_cluster
from cosmos_k8s.sandbox.engine import Engine
from cosmos_k8s.sandbox.forward import forward, listen
from cosmos_k8s.sandbox.offline import find_engine
from cosmos_k8s.sandbox.postgres import Postgres, provide_drivers
from cosmos_k8s.sandbox.server import kill
from cosmos_k8s.sandbox.serverless import ServerlessRun
from cosmos_k8s.sandbox.system import SandboxError, Say, locked
from cosmos_k8s.settings.config import ExecutionMode, SourceRenderingBehavior

CLUSTER = "cosmos-k8s-demo"
IMAGE = "localhost/cosmos-k8s-demo:1"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def demo(
    project: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A dbt project. Default: the shop example.")
    ] = None,
    connection: Annotated[
        str | None,
        typer.Option(metavar="URI", help="An Airflow connection to build in, in place of the cluster's own Postgres."),
    ] = None,
    mode: Annotated[ExecutionMode, typer.Option(help="How tasks run.")] = ExecutionMode.KUBERNETES,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the run's report, as HTML.")] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave Airflow's UI up after the run, until Ctrl-C.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Install the offline engine without asking, if needed.")] = False,
) -> None:
    """Run a dbt project with a real Airflow, by default on a throwaway kind cluster. Exits 0 only on success."""
    console = Console(highlight=False, markup=False, emoji=False)
    began = time.monotonic()

    def say(message: str) -> None:
        console.print(Text.assemble((f"{time.monotonic() - began:4.0f}s ", "dim"), message), soft_wrap=True)

    # Mistakes in the arguments show now, not after minutes of set-up.
    sources = SourceRenderingBehavior.NONE if project else SourceRenderingBehavior.WITH_TESTS_OR_FRESHNESS
    project = project or shipped("examples") / "shop"
    with TemporaryDirectory() as scratch:
        stage(project, Path(scratch), {}, {})
    if report and (report.is_dir() or not os.access(report.parent, os.W_OK)):
        raise SandboxError(f"Cannot write {report}. Give --report a file in a folder that exists.")
    given = given_warehouse(connection) if connection else None
    if mode is ExecutionMode.DOCKER or (keep and not mode.has_pods):
        raise SandboxError("The demo has no docker mode, and a UI to keep only on a cluster. Choose another --mode.")

    def show(run: DagRun | ServerlessRun, environment: dict[str, str]) -> bool:
        follow(run, console, say)
        succeeded = print_outcome(run, console)
        if report:
            command = [sys.executable, "-m", "cosmos_k8s.cli", "report", DAG_ID, f"--output={report}"]
            subprocess.run(command, env=environment, check=True)
            say(f"The report is {report}")
        return succeeded

    if not mode.has_pods:
        with local_run(project, mode, given, sources, say) as run:
            raise typer.Exit(0 if show(run, run.environment) else 1)

    warehouse = given or own_warehouse()
    engine = find_engine()
    _get_consent(engine, yes)
    if connection and not engine.online:
        say("The offline engine has no route out: pods can reach no warehouse outside the cluster")

    cluster = Cluster(engine, CLUSTER)
    with _cleaned_up(cluster, say) as builds, listen(8080 if keep else 0) as listener:
        provide_drivers(say)
        engine.start(say)
        say(f"Building the dbt image of {project} with {engine.builder.program}")
        recipe = Recipe(project, IMAGE, base=engine.base_image, adapters=(warehouse.adapter,))
        source = partial(dag_source, execution={"image": IMAGE}, warehouse=warehouse, mode=mode, sources=sources)
        api = _deploy(cluster, builds.submit(build_image, engine.builder, recipe), warehouse, source, say)
        login = f"http://127.0.0.1:{listener.getsockname()[1]} (user admin, password {api.server.password})"
        if keep:
            forward(listener, api.server.port)
            say(f"Airflow's UI is at {login}")
        say("Running the DAG")
        succeeded = show(api.trigger(DAG_ID), api.server.environment())
        if keep:
            say(f"Airflow's UI stays at {login}. Press Ctrl-C to remove everything.")
            say(f"The cluster's kubeconfig is {cluster.kubeconfig}")
            with suppress(KeyboardInterrupt):
                while True:
                    time.sleep(3600)
    raise typer.Exit(0 if succeeded else 1)


def _get_consent(engine: Engine, yes: bool) -> None:
    if (missing := engine.to_install()) and not yes:
        offer = f"Neither Docker nor Podman works here. The demo can install its offline engine ({missing})."
        if not sys.stdin.isatty():
            raise SandboxError(f"{offer} Pass --yes to allow that.")
        typer.confirm(f"{offer} Install it?", abort=True)


def _deploy(
    cluster: Cluster, manifest: Future[str], warehouse: Warehouse, source: Callable[[dict[str, str]], str], say: Say
) -> AirflowApi:
    """Bring up the cluster and Airflow while the image builds, and add the DAG."""
    remove_cluster(cluster)
    ensure_cluster(cluster, say)
    if manifest.done():
        manifest.result()
    # The build's thread was started earlier, so it keeps its route out.
    cluster.engine.join_network()
    postgres = Postgres(cluster)
    postgres.wait()
    say("Starting Airflow")
    deployment = Deployment(postgres, "demo")
    api = deployment.start("api-server", "scheduler", "dag-processor")
    if warehouse.in_cluster:
        postgres.create_warehouse(warehouse.connection["login"], warehouse.connection["password"])
    api.set_connection(CONN_ID, **warehouse.connection)
    manifest_path = deployment.server.home / "manifest.json"
    manifest_path.write_text(manifest.result(), encoding="utf-8")
    say("Loading the image into the cluster")
    cluster.load(IMAGE)
    api.add_dag(DAG_ID, source({"manifest_path": str(manifest_path)}))
    return api


@contextmanager
def _cleaned_up(cluster: Cluster, say: Say) -> Iterator[ThreadPoolExecutor]:
    """Lend a thread for the build. However the block ends, nothing that it started is left."""
    with ExitStack() as stack:
        try:
            stack.enter_context(locked("demo", wait=False))
        except BlockingIOError:
            raise SandboxError("Another demo is running. Wait for it, or end it with Ctrl-C.") from None
        for number in STOP_SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        builds = stack.enter_context(ThreadPoolExecutor(1))
        try:
            yield builds
        finally:
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            with suppress(OSError):  # the terminal may have closed
                say("Cleaning up")
            idle = builds.submit(lambda: None)
            kill(psutil.Process().children(recursive=True))
            while not wait([idle], timeout=0.5).done:
                kill(psutil.Process().children(recursive=True))
            remove_cluster(cluster)
            cluster.engine.stop_if_idle()
