"""Runs inside the image build: installs the project's packages, and parses it without a warehouse.

/build holds the project's files under dbt/ and the options in settings.json. The result is the folder /dbt.
"""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path("/dbt")
SCRATCH = Path("/build")
PACKAGE_FILES = ("packages.yml", "dependencies.yml", "package-lock.yml")
# Shorter values turn up in files by chance.
SHORTEST_SECRET = 8
# Parsing connects to nothing, but each adapter checks its target. These satisfy the checks beyond required fields.
PLACEHOLDERS = {
    "bigquery": {"method": "oauth"},
    "databricks": {"host": "unused", "http_path": "unused", "token": "unused"},
    "duckdb": {"path": "/build/warehouse.duckdb"},
    "snowflake": {"user": "unused", "password": "unused"},
    "spark": {"method": "thrift", "host": "unused", "database": None},
    "trino": {"method": "none", "host": "unused", "port": 1, "user": "unused"},
    **{name: {"database": None} for name in ("clickhouse", "mysql", "starrocks")},
}


def placeholder_target(adapter, given):
    from dbt.adapters.factory import load_plugin

    credentials = load_plugin(adapter)
    target = {"database": "warehouse", "schema": "analytics"}
    for field in dataclasses.fields(credentials):
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING and field.init:
            target.setdefault(field.name, 1 if field.name == "port" else "unused")
    target |= PLACEHOLDERS.get(adapter, {}) | credentials.translate_aliases(given) | {"type": adapter}
    return {key: value for key, value in target.items() if value is not None}


def dbt(command, settings, secrets):
    env = os.environ | settings["env"] | secrets | {"DBT_TARGET_PATH": f"{SCRATCH}/target", "GIT_TERMINAL_PROMPT": "0"}
    if Path("/run/secrets/certificates").exists():
        env |= dict.fromkeys(("REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO"), "/run/secrets/certificates")
    options = ["--profiles-dir", SCRATCH, "--profile", "build", "--log-path", SCRATCH, "--vars", settings["vars"]]
    done = subprocess.run(["dbt", command, *options, "--no-use-colors"], env=env, capture_output=True, text=True)
    if done.returncode:
        output = done.stdout + done.stderr
        for value in filter(None, secrets.values()):
            output = output.replace(value, "*****")
        option = "--secret NAME" if command == "deps" else "--env NAME=VALUE"
        hint = f"Give the build that variable with {option}." if "Env var required" in output else ""
        sys.exit(f"`dbt {command}` failed:\n{output}{hint}")


def forget(secrets):
    """Remove what `dbt deps` kept of the credentials, and the project's need for them."""
    for folder in list(ROOT.rglob(".git")):
        shutil.rmtree(folder) if folder.is_dir() else folder.unlink(missing_ok=True)
    for file in [path for path in ROOT.rglob("*") if path.is_file() and not path.is_symlink()]:
        # Packages often bring these for their own tests.
        if file.name == ".env" or (file.name == "profiles.yml" and b"outputs" in file.read_bytes()):
            file.unlink()
            continue
        for name, value in secrets.items():
            if file.name in PACKAGE_FILES:
                # dbt renders these files at every start, and would demand the variable in every pod.
                call = rb"env_var\(\s*[\\'\"]+%s[\\'\"][^)]*\)" % re.escape(name.encode())
                file.write_bytes(re.sub(call, b"0", file.read_bytes()))
            if len(value) >= SHORTEST_SECRET and value.encode() in file.read_bytes():
                sys.exit(f"The value of {name} is in {file}, and would be in the image. Use env_var('{name}') there.")


def main():
    settings = json.loads((SCRATCH / "settings.json").read_text())
    mounted = Path("/run/secrets/environment")
    secrets = json.loads(mounted.read_text()) if mounted.exists() else {}
    shutil.copytree(SCRATCH / "dbt", ROOT, dirs_exist_ok=True)
    os.chdir(settings["project"])
    target = placeholder_target(settings["adapter"], settings["target_values"])
    profile = {"target": settings["target"], "outputs": {settings["target"]: target}}
    (SCRATCH / "profiles.yml").write_text(json.dumps({"build": profile}))
    if settings["has_packages"]:
        dbt("deps", settings, secrets)
    forget(secrets)
    # Without the secrets, as in a pod.
    dbt("parse", settings, {})
    shutil.copyfile(SCRATCH / "target/manifest.json", ROOT / ".manifest.json")
    subprocess.run(["chmod", "-R", "a+rX", ROOT], check=True)


if __name__ == "__main__":
    main()
