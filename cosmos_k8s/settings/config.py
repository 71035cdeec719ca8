"""The four configuration objects that a DAG file passes, and their enums.

They are frozen and validated when made. Nothing here reads a file or a connection.
"""

import os
from collections.abc import Callable
from enum import EnumType, StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from cosmos_k8s.errors import ConfigError, suggest
from cosmos_k8s.settings.from_cosmos import replacement


class _KnowsCosmos(EnumType):
    def __getattr__(cls, name: str) -> Any:
        if advice := replacement(cls.__name__, name):
            raise ConfigError(f"There is no {cls.__name__}.{name} here. {advice}")
        if name in vars(cls).get("_member_map_", ()):  # Python 3.11 keeps them only there
            return cls._member_map_[name]
        raise AttributeError(name)


class ExecutionMode(StrEnum, metaclass=_KnowsCosmos):
    KUBERNETES = "kubernetes"
    KUBERNETES_WARM = "kubernetes_warm"
    LOCAL = "local"
    VIRTUALENV = "virtualenv"
    DOCKER = "docker"

    @property
    def has_pods(self) -> bool:
        return self.startswith("kubernetes")


class InvocationMode(StrEnum):
    DBT_RUNNER = "dbt_runner"
    SUBPROCESS = "subprocess"


class LoadMode(StrEnum, metaclass=_KnowsCosmos):
    AUTOMATIC = "automatic"
    DBT_MANIFEST = "dbt_manifest"
    DBT_LS = "dbt_ls"


class TestBehavior(StrEnum):
    __test__ = False  # pytest would collect it wherever it is imported

    BUILD = "build"
    AFTER_EACH = "after_each"
    AFTER_ALL = "after_all"
    NONE = "none"


class TestIndirectSelection(StrEnum):
    __test__ = False

    EAGER = "eager"
    CAUTIOUS = "cautious"
    BUILDABLE = "buildable"
    EMPTY = "empty"


class SourceRenderingBehavior(StrEnum):
    NONE = "none"
    ALL = "all"
    WITH_TESTS_OR_FRESHNESS = "with_tests_or_freshness"


class DbtResourceType(StrEnum):
    MODEL = "model"
    SEED = "seed"
    SNAPSHOT = "snapshot"
    TEST = "test"
    UNIT_TEST = "unit_test"
    SOURCE = "source"
    FUNCTION = "function"
    EXPOSURE = "exposure"
    ANALYSIS = "analysis"
    OPERATION = "operation"
    METRIC = "metric"
    SEMANTIC_MODEL = "semantic_model"
    SAVED_QUERY = "saved_query"


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, os.PathLike) or hasattr(value, "storage_options") else value


def _as_tuple(value: object) -> object:
    return () if value is None else (value,) if isinstance(value, str) else value


def _as_dict(value: object) -> object:
    return {} if value is None else value


PathText = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Strings = Annotated[tuple[str, ...], BeforeValidator(_as_tuple)]
Values = Annotated[dict[str, Any], BeforeValidator(_as_dict)]


class _Config(BaseModel):
    # Inputs stay out of error messages: profile_args may hold a password.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            problems = []
            for problem in error.errors():
                key = ".".join(map(str, problem["loc"]))
                if problem["type"] == "extra_forbidden":
                    advice = replacement(type(self).__name__, key)
                    hint = f" {advice}" if advice else suggest(key, type(self).model_fields)
                    problems.append(f"{key!r} is not a setting.{hint}")
                else:
                    problems.append(
                        f"{key}: {problem['msg']}." if key else problem["msg"].removeprefix("Value error, ")
                    )
            raise ConfigError(f"{type(self).__name__}: {' '.join(problems)}") from None


class ProjectConfig(_Config):
    """The dbt project, as far as Airflow knows it."""

    def __init__(self, dbt_project_path: Any = None, **settings: Any) -> None:
        super().__init__(dbt_project_path=dbt_project_path, **settings)

    dbt_project_path: PathText | None = None
    manifest_path: PathText | None = None
    manifest_conn_id: str | None = None
    project_name: str | None = None
    env_vars: Values = Field(default={}, repr=False)
    dbt_vars: Values = {}
    partial_parse: bool = True
    install_dbt_deps: bool = False


class ProfileConfig(_Config):
    """Where the dbt profile comes from: a connection, a profiles.yml, or a Secret that already exists."""

    conn_id: str | None = None
    profile_args: Values = Field(default={}, repr=False)
    profile_mapping: Any = None
    profiles_yml_filepath: PathText | None = None
    secret_name: str | None = None
    profile_name: str | None = None
    target_name: str = "prod"

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if type(self.profile_mapping).__module__.startswith("cosmos."):
            raise ValueError("in place of Cosmos's profile_mapping, give its conn_id and profile_args directly.")
        if sum(source is not None for source in (self.conn_id, self.profiles_yml_filepath, self.secret_name)) != 1:
            raise ValueError("give exactly one of conn_id, profiles_yml_filepath and secret_name.")
        if self.conn_id is None and (self.profile_args or self.profile_mapping):
            raise ValueError("profile_args and profile_mapping apply to a connection; give conn_id, or drop them.")
        return self


class ExecutionConfig(_Config):
    """How tasks run."""

    image: str | None = None
    execution_mode: ExecutionMode = ExecutionMode.KUBERNETES
    invocation_mode: InvocationMode = InvocationMode.DBT_RUNNER
    dbt_project_path: PathText | None = None
    dbt_executable_path: PathText = "dbt"
    py_requirements: Strings = ()
    virtualenv_dir: PathText | None = None
    docker_args: Strings = ()
    python_executable: str = "python3"
    entrypoint: Strings = ()
    test_indirect_selection: TestIndirectSelection = TestIndirectSelection.EAGER
    hooks_in_every_pod: bool = False
    sizes: dict[str, dict[str, Any]] = {}
    allow_model_settings: Strings = ()
    setup_operator_args: Values = {}
    warm_pods: int = Field(default=1, ge=1, le=64)
    warm_pod_resources: Values = {}
    warm_idle_seconds: int = Field(default=300, ge=1)
    artifact_store: PathText | None = None
    artifact_store_conn_id: str | None = None


class RenderConfig(_Config):
    """Which nodes become tasks, and in what shape."""

    load_method: LoadMode = LoadMode.AUTOMATIC
    select: Strings = ()
    exclude: Strings = ()
    selector: str | None = None
    test_behavior: TestBehavior = TestBehavior.BUILD
    source_rendering_behavior: SourceRenderingBehavior = SourceRenderingBehavior.NONE
    source_pruning: bool = False
    on_stale_source: Literal["fail", "skip"] = "fail"
    group_nodes_by_folder: bool = False
    normalize_task_id: Callable[[Any], str] | None = None
    normalize_task_display_name: Callable[[Any], str] | None = None
    enable_owner_inheritance: bool = True
    node_converters: dict[DbtResourceType, Callable[..., Any]] = {}
    emit_datasets: bool = True
    trigger_form: bool | None = None
    state_select: Strings = ()
    state_from: str | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _compares_with_its_state(self) -> Self:
        if self.state_from and not self.state_select:
            raise ValueError('state_from needs state_select, such as ["state:modified+"].')
        return self
