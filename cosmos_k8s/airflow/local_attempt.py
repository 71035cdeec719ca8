"""One try of a task in a mode that needs no cluster. It keeps the same ledger, and so gives the same verdict."""

import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosmos_k8s.airflow.assignment import Assignment, Outcome
from cosmos_k8s.airflow.ledger import Ledger, Whereabouts
from cosmos_k8s.backends.kubernetes.manifests import NO_IMAGE
from cosmos_k8s.backends.local import process
from cosmos_k8s.backends.local.cache import cache_dir, holding, name_for
from cosmos_k8s.backends.local.launchers import InDocker, Launcher, on_host, target_of
from cosmos_k8s.backends.local.process import Folder
from cosmos_k8s.errors import ConfigError
from cosmos_k8s.execution.failure import Failure, killed
from cosmos_k8s.settings.config import ExecutionMode

if TYPE_CHECKING:
    from cosmos_k8s.airflow.operators.base import DbtOperator

_REMINDER_SECONDS = 30


class LocalAttempt:
    def __init__(self, operator: "DbtOperator", context: Mapping[str, Any], work: Assignment) -> None:
        self._operator, self._ti, self._work = operator, context["ti"], work
        self._ledger = Ledger(operator, context, work, {}, resuming=False)
        self._cache = cache_dir("parsed") / name_for(operator.places)
        self._next_reminder = time.monotonic() + _REMINDER_SECONDS

    def run(self) -> Outcome:
        try:
            with ExitStack() as stack:
                launcher = self._launcher()
                locks = [stack.enter_context(holding(file, self._waiting)) for file in self._locks()]
                # Whatever an earlier try left running held these locks, and so has ended.
                if sent := self._ledger.progress.sent:
                    outcome = self._record(launcher, Folder(Path(sent.pod)))
                    if not (outcome.failure and outcome.failure.retry):
                        return outcome
                self._ledger.check_retry()
                return self._launch(launcher, locks)
        except Failure as failure:
            return self._ledger.give_up(failure)

    def interrupt(self) -> None:
        """Every wait looks at the operator's own flag."""

    def _launcher(self) -> Launcher:
        operator, execution = self._operator, self._operator.execution_config
        if execution.execution_mode is not ExecutionMode.DOCKER:
            return on_host(execution, self._work.profile, self._work.job.project_dir)
        if not (image := operator.image or execution.image):
            raise ConfigError(NO_IMAGE)
        return InDocker(execution, image)

    def _locks(self) -> list[Path]:
        ti, target = self._ti, target_of(self._work.profile)
        names = [name_for(ti.dag_id, ti.task_id, ti.map_index, self._operator.max_active_tis_per_dag == 1 or ti.run_id)]
        if target.get("type") == "duckdb":  # a file has one writer at a time
            names.append(name_for(target.get("path")))
        return [cache_dir("locks") / name for name in names]

    def _launch(self, launcher: Launcher, locks: list[int]) -> Outcome:
        operator, work, folder = self._operator, self._work, Folder()
        job = self._ledger.remaining(work.job)
        given: Any = operator.env_vars or {}
        pairs = given.items() if isinstance(given, Mapping) else ((each.name, each.value) for each in given)
        plain = {name: str(value) for name, value in pairs if value is not None}
        fingerprint = work.prepared.fingerprint if work.prepared and work.pinned else None
        try:
            folder.fill(launcher, replace(job, env=plain | job.env, fingerprint=fingerprint), work.profile, self._cache)
            self._ledger.save(Whereabouts(str(folder.path)))
            log = process.run(launcher, folder, locks, lambda line: operator.log.info("%s", line), self._check)
        except Failure as failure:
            return self._record(launcher, folder, failure)
        except BaseException:  # Airflow's timeout is one
            self._record(launcher, folder)
            raise
        return self._record(launcher, folder, log=log)

    def _record(self, launcher: Launcher, folder: Folder, failure: Failure | None = None, log: str = "") -> Outcome:
        if not ((report := folder.report()) and report.end):
            with suppress(FileNotFoundError):  # with no docker, nothing was started
                launcher.ensure_ended(folder.path)
            report = folder.report()
        outcome = self._ledger.record(None, report, failure or process.unfinished(report, log), may_have_run=True)
        if not outcome.failure:
            outcome = replace(outcome, files=folder.exports(outcome.report))
            if self._work.job.role != "nodes":
                folder.keep_cache(self._cache)
        folder.remove()
        return outcome

    def _check(self) -> None:
        if self._operator._killed:
            raise killed()

    def _waiting(self) -> None:
        self._check()
        if time.monotonic() > self._next_reminder:
            self._next_reminder += _REMINDER_SECONDS
            self._operator.log.info("Waiting for another dbt that runs this task, or has this DuckDB file open.")
