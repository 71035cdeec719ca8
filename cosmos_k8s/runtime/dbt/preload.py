"""Work that every job in a warm pod would repeat, done once in the server so that its forks inherit it.

dbt still checks the parse cache against each job's target, vars, environment and files. It is spared only decoding it,
importing its adapter, compiling its macros, and generating the schemas and serializers of its own classes.
"""

import importlib
import json
import os
import sys
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

from dbt.contracts.graph.manifest import Manifest
from dbt.parser.manifest import ManifestLoader, extended_mashumuro_decoder
from dbt_common import dataclass_schema
from dbt_common.clients.jinja import template_cache
from mashumaro.core.meta.code.builder import CodeBuilder

import cosmos_k8s.runtime.dbt.library  # noqa: F401
from cosmos_k8s.protocol import layout
from cosmos_k8s.runtime.dbt import internals
from cosmos_k8s.runtime.dbt.patches import wrap

# Any other module may be the project's own, and read a task's environment as it loads.
_SHARED = sys.stdlib_module_names | {"dbt", "dbt_common", "agate", "jinja2", "jsonschema", "networkx", "sqlparse"}


class Preloader:
    def __init__(self) -> None:
        """Raise ImportError, having changed nothing, if this dbt cannot be preloaded."""
        internals.require(internals.PRELOADED)
        self._cache, self._hints = Path(layout.PARSE_CACHE), Path(layout.WORK_DIR, "hints")
        self._hints.mkdir()
        self._version: int | None = None
        self._packed = b""
        self._manifest: Any = None
        self._known: set[str | int] = {*sys.modules}
        self._decode = Manifest.from_msgpack
        self._graphed: Any = None  # the held manifest and its `graph`, until a parse changes it
        self._generated: set[str] = set()
        wrap(Manifest, "build_flat_graph", self._build_graph)
        wrap(ManifestLoader, "write_manifest_for_partial_parse", self._reparsed)
        wrap(dataclass_schema, "build_json_schema", partial(self._note, "json_schema"))
        wrap(CodeBuilder, "add_pack_method", partial(self._note, "__mashumaro_to_dict__"))
        wrap(CodeBuilder, "add_unpack_method", partial(self._note, "__mashumaro_from_dict__"))
        resource_tracker.ensure_running()  # dbt's locks would start a Python of their own in every job

    def refresh(self) -> None:
        """In the server: take up what jobs have left. Whatever fails here is only done again by each job."""
        if self._cache.exists() and (version := self._cache.stat().st_ino) != self._version:
            self._version, self._packed, self._manifest = version, self._cache.read_bytes(), None
            with suppress(Exception):
                self._manifest = self._decode(self._packed, decoder=extended_mashumuro_decoder)
                self._manifest._lock = threading.Lock()  # its own would be shared by all the forks
                self._manifest.build_flat_graph()
                # While dbt parses, `graph` must be empty.
                self._graphed, self._manifest.flat_graph = (self._manifest, self._manifest.flat_graph), {}
                Manifest.from_msgpack = self._take  # only now, since the first decoding replaces that method
        for file in self._hints.glob("*.json"):
            hints = json.loads(file.read_bytes())
            file.unlink()
            for module in hints["modules"]:
                with suppress(Exception):
                    importlib.import_module(module)
            for name in set(hints["generated"]) - self._known:
                _generate(*name.split(":"))
            wanted = set(hints["macros"])
            for macro in self._manifest.macros.values() if self._manifest else ():
                if _key(macro.macro_sql) in wanted:
                    template_cache.get_node_template(macro)
            self._known.update(hints["modules"], hints["generated"], wanted)

    def learn(self, target: Path, authoritative: bool) -> None:
        """In a job that has ended: leave its parse cache, and the names of what it had to load."""
        parsed = target / self._cache.name
        if parsed.exists() and (authoritative or not self._cache.exists()):
            parsed.replace(self._cache)
        modules = [name for name in sys.modules if name not in self._known and name.partition(".")[0] in _SHARED]
        macros = [key for key in map(_key, template_cache.file_cache) if key not in self._known]
        generated = list(self._generated - self._known)
        if modules or macros or generated:
            file = self._hints / str(os.getpid())
            file.write_text(json.dumps({"modules": modules, "macros": macros, "generated": generated}))
            file.replace(file.with_suffix(".json"))

    def _take(self, packed: bytes, **options: Any) -> Any:
        """dbt changes the manifest that it is given, so a job gets the held one only once."""
        held, self._manifest = self._manifest, None
        return held if held is not None and packed == self._packed else self._decode(packed, **options)

    def _build_graph(self, original: Callable[[Any], None], manifest: Any) -> None:
        graphed, self._graphed = self._graphed, None
        if graphed and manifest is graphed[0]:
            manifest.flat_graph = graphed[1]
        else:
            original(manifest)

    def _reparsed(self, original: Callable[[Any], None], loader: Any) -> None:
        self._graphed = None
        original(loader)

    def _note(self, method: str, original: Callable[..., Any], subject: Any, *args: Any, **kwargs: Any) -> Any:
        """`subject` is a class, or mashumaro's builder for one, which at import makes only a stub."""
        if not getattr(subject, "allow_postponed_evaluation", False):
            kind = getattr(subject, "cls", subject)
            self._generated.add(f"{kind.__module__}:{kind.__name__}:{method}")
        return original(subject, *args, **kwargs)


def _generate(module: str, name: str, method: str) -> None:
    """Each is generated at its first call, even one that then fails for want of data."""
    with suppress(Exception):
        kind = getattr(sys.modules[module], name)
        arguments = {"json_schema": (), "__mashumaro_from_dict__": (None,)}.get(method)
        getattr(kind, method)(*(object.__new__(kind),) if arguments is None else arguments)


def _key(sql: str) -> int:
    return zlib.crc32(sql.encode())
