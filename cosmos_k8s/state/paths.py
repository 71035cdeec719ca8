"""Where each file lies in an artifact store. docs/reference/artifacts.md promises this layout, as version 1."""

from dataclasses import dataclass
from urllib.parse import quote

# Each holds {"run_id": ...}: of the run whose prepare was the last to end, and of the last such run to finish.
STARTED, FINISHED = "started.json", "finished.json"
STATE = "state.json"
TOUCHED = "touched"


@dataclass(frozen=True)
class StorePaths:
    dag_id: str
    group: str = ""  # a DbtTaskGroup's id

    def top(self, name: str) -> str:
        return f"v1/{_part('dag_id', self.dag_id)}{_part('group', self.group)}{name}"

    def run(self, run_id: str, name: str) -> str:
        return self.top(_part("run_id", run_id) + name)

    def attempt(self, run_id: str, task_id: str, number: int, name: str, map_index: int = -1) -> str:
        index = str(map_index) if map_index >= 0 else ""
        return self.run(run_id, f"{_part('task_id', task_id)}{_part('map_index', index)}attempt={number}/{name}")

    def writes(self, name: str = "") -> str:
        return self.top(f"writes/{name}").removesuffix("/")

    def docs(self, task_id: str, name: str) -> str:
        return self.top(_part("docs", task_id) + name)


def _part(key: str, value: str) -> str:
    return f"{key}={quote(value, safe=':+')}/" if value else ""
