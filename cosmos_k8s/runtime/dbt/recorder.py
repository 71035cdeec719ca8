"""Turns what dbt does into journal records, and remembers enough to decide on another go in the same pod."""

import re
import zlib
from typing import Any

from dbt import tracking
from dbt.artifacts.schemas.freshness import process_freshness_result
from dbt.artifacts.schemas.run import process_run_result
from dbt_common.invocation import get_invocation_id

from cosmos_k8s.protocol.records import GOOD_STATUSES, Parsed, Writing
from cosmos_k8s.protocol.reruns import Rules, may_append
from cosmos_k8s.runtime.dbt import checks, internals
from cosmos_k8s.runtime.dbt.macro_context import MacroContext
from cosmos_k8s.runtime.dbt.results import write_result
from cosmos_k8s.runtime.journal import Journal

# The parts of a target that say where the warehouse is. Others can hold a token.
_ADDRESS = ("host", "port", "account", "account_id", "server", "software_host", "region", "region_name", "role_arn")
_CAUGHT = frozenset(
    {"CatchableExceptionOnRun", "GenericExceptionOnRun", "RunningOperationCaughtError", "RunningOperationUncaughtError"}
)
_SECRET = re.compile(r"(password|passphrase|secret|token|private_key|access_key|pwd)$", re.IGNORECASE)
_COMMIT = re.compile(r"\bcommit\b", re.IGNORECASE)


class Recorder:
    def __init__(self, journal: Journal, rules: Rules, context: MacroContext, modes: list[str]) -> None:
        self.journal, self._rules, self.context, self._modes = journal, rules, context, modes
        self.secrets: dict[str, str] = {}  # the credentials', by names that differ for another login
        self.good: set[str] = set()
        self.errors: dict[str, str] = {}  # of the latest invocation
        self.writing: set[str] = set()  # appending models that may have committed
        self.address: dict[str, Any] = {}
        self._manifest: Any = None
        self._adapter_type = ""
        self._commits_show = False  # whether nothing is written before an event that says so
        self._events_changed = bool(internals.missing(internals.WRITE_EVENTS))
        self._caught: dict[str, str] = {}
        self._seen: dict[int, Any] = {}

    def connecting(self, credentials: Any) -> None:
        """Learn the secrets that Airflow never saw, as those in a Secret of the user's own."""
        fields = vars(credentials)
        login = zlib.crc32(repr([fields.get(key) for key in (*_ADDRESS, "user")]).encode())
        self.secrets = {f"{login}.{key}": v for key, v in fields.items() if isinstance(v, str) and _SECRET.search(key)}
        self.journal.scrub.add(self.secrets.values())

    def parsed(self, manifest: Any, credentials: Any, *, in_full: bool) -> None:
        self._manifest, self._adapter_type = manifest, credentials.type
        self._commits_show = credentials.type == "postgres" and not getattr(credentials, "autocommit", False)
        info = dict(credentials.connection_info())
        target = {key: info[key] for key in (*_ADDRESS, "method") if key in info}
        if "path" in info:
            target["path"] = self.journal.scrub(str(info["path"]).partition("?")[0])
        self.address = target | {"type": credentials.type}
        parsed = Parsed(
            parse="full" if in_full else "partial",
            target=self.address,
            fingerprint=checks.fingerprint(manifest),
            dbt_version=manifest.metadata.dbt_version,
            invocation_id=get_invocation_id(),
            started_at=tracking.active_user.run_started_at.isoformat(),
            modes=self._modes,
        )
        self.journal.write(parsed)

    def on_event(self, event: Any) -> None:
        name = event.info.name
        if name in _CAUGHT:
            # Neither a macro's nor a microbatch model's result holds its error.
            self._caught.setdefault(getattr(getattr(event.data, "node_info", None), "unique_id", ""), event.data.exc)
        elif not self._commits_show:
            if name == "NodeExecuting":
                self._may_commit(event.data.node_info.unique_id)
        elif name == "SQLCommit" or (name == "SQLQuery" and _COMMIT.search(event.data.sql)):
            self._may_commit(event.data.node_info.unique_id)

    def starting(self, uid: str) -> None:
        if self._events_changed:
            self._may_commit(uid)

    def result(self, result: Any) -> None:
        node = getattr(result, "node", None)  # run-operation gives a finished row
        if id(result) in self._seen or (node and node.is_ephemeral_model):
            return
        self._seen[id(result)] = result  # held, so that the id is not reused
        if node is None:
            row = result.to_dict(omit_none=False) | {"message": self._caught.get("")}
        elif node.resource_type == "source":
            row = process_freshness_result(result).to_dict(omit_none=False)
        else:
            row = process_run_result(result).to_dict(omit_none=False)
        uid = row["unique_id"]
        if (row.get("batch_results") or {}).get("failed"):
            row["message"] = f"{self._caught.get(uid, 'A batch failed.')}\n{row['message']}"
        write_result(self.journal, row, node, self._manifest, **self.context.of_result(result))
        if row["status"] in GOOD_STATUSES:
            self.good.add(uid)
        elif row["status"] != "skipped":
            self.errors[uid] = row.get("message") or row.get("error") or ""

    def begin_invocation(self) -> None:
        self.errors.clear()
        self._caught.clear()

    def appends(self, uid: str) -> bool:
        is_model = uid.startswith("model.")
        return is_model and may_append(self._manifest.nodes[uid].config.to_dict(), self._adapter_type, self._rules)

    def _may_commit(self, uid: str) -> None:
        if uid not in self.writing and self.appends(uid):
            self.writing.add(uid)
            self.journal.write(Writing(uid))
