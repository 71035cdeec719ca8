"""What astronomer-cosmos takes and this package does not, each with its replacement."""

_DROP = "Drop it."
_DBT_READS = "dbt reads that from dbt_project.yml; drop it."
_DEPS = "Use ProjectConfig.install_dbt_deps, or install the packages beforehand."
_FOLDER = "Use ProjectConfig.dbt_project_path."
_OWN_CACHE = "The cache follows the project's files; drop it."
_WARM = "Use ExecutionMode.KUBERNETES_WARM."
_PODS = "Use ExecutionMode.KUBERNETES, with the cluster's connection as operator_args['kubernetes_conn_id']."


def _each(names: str, advice: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), advice)


# By what was given it: a configuration class, an enum, operator_args, or the package itself.
REPLACED: dict[str, dict[str, str]] = {
    "ProjectConfig": {
        **_each("models_relative_path seeds_relative_path snapshots_relative_path", _DBT_READS),
        "copy_dbt_packages": "Packages are read where they lie; drop it.",
    },
    "RenderConfig": {
        "dbt_deps": _DEPS,
        "dbt_project_path": _FOLDER,
        "env_vars": "Use ProjectConfig.env_vars.",
        "dbt_executable_path": "Use ExecutionConfig.dbt_executable_path.",
        "invocation_mode": "Use ExecutionConfig.invocation_mode.",
        "dbt_ls_path": "Use ProjectConfig.manifest_path.",
        "enable_mock_profile": "A folder is parsed with the real profile; drop it.",
        "seed_rendering_behavior": "Use exclude=['resource_type:seed'], or state_select to build only changed seeds.",
        "should_detach_multiple_parents_tests": "Such a test always waits for all its parents; drop it.",
        "ephemeral_models_as_empty_operator": "They always are; drop it.",
        "node_conversion_by_task_group": "A converter replaces the node's own task, and its tests follow; drop it.",
        **_each("airflow_vars_to_purge_dbt_ls_cache airflow_vars_to_purge_dbt_yaml_selectors_cache", _OWN_CACHE),
    },
    "ExecutionConfig": {"install_dbt_deps": _DEPS, "async_py_requirements": "Use operator_args={'deferrable': True}."},
    "operator_args": {
        **_each("select exclude selector models", "Select nodes in RenderConfig."),
        "indirect_selection": "Set test_indirect_selection in ExecutionConfig.",
        "project_dir": "Use ExecutionConfig.dbt_project_path.",
        "partial_parse": "Use ProjectConfig.partial_parse.",
        "emit_datasets": "Use RenderConfig.emit_datasets.",
        **_each("conn_id db_name schema", "Use ProfileConfig's conn_id and profile_args."),
        "skip_exit_code": "Use skip_on_exit_code.",
        "log_format": "Use dbt_cmd_global_flags=['--log-format', ...].",
        "should_upload_compiled_sql": "Use ExecutionConfig.artifact_store.",
        "dbt_runner_callbacks": "Use callback, which gets the task's artifacts.",
        "py_requirements": "Use ExecutionConfig.py_requirements.",
        "dbt_executable_path": "Use ExecutionConfig.dbt_executable_path.",
        "invocation_mode": "Use ExecutionConfig.invocation_mode.",
        **_each("network_mode mounts", "Use ExecutionConfig.docker_args."),
        **_each("cluster_name aws_conn_id region", _PODS),
        **_each("poke_interval producer_task_id", f"There is no watcher. {_WARM}"),
        **_each("append_env cancel_query_on_kill should_store_compiled_sql", f"It is always on. {_DROP}"),
        **_each("output_encoding copy_dbt_packages py_system_site_packages", _DROP),
    },
    "ExecutionMode": {
        **_each("WATCHER WATCHER_KUBERNETES WATCHER_GCP_GKE", _WARM),
        **_each("AWS_EKS GCP_GKE AWS_ECS AZURE_CONTAINER_INSTANCE GCP_CLOUD_RUN_JOB", _PODS),
        "AIRFLOW_ASYNC": "Use ExecutionMode.KUBERNETES with operator_args={'deferrable': True}.",
    },
    "LoadMode": {
        **_each("CUSTOM DBT_LS_CACHE", "Use LoadMode.DBT_LS, which is always cached."),
        "DBT_LS_FILE": "Use LoadMode.DBT_MANIFEST.",
    },
    "cosmos_k8s": {
        f"Dbt{command}{mode}Operator": f"Use Dbt{ours}Operator; ExecutionConfig.execution_mode says where it runs."
        for command, ours in {
            **{name: name for name in ("Build", "Run", "Test", "Seed", "Snapshot", "Clone", "RunOperation", "Docs")},
            "Source": "SourceFreshness",
            "DocsS3": "Docs",
        }.items()
        for mode in ("Kubernetes", "Local", "Virtualenv", "Docker")
    },
}


def replacement(owner: str, name: str) -> str | None:
    return REPLACED.get(owner, {}).get(name)
