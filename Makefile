# Every target does its own set-up, and says what it installs. It needs make and Python 3.11 or later.
PYTHON ?= python3
UV := $(shell command -v uv || echo build/uv/bin/uv)
# Trust the machine's certificates, as pip does behind a company's proxy.
export UV_NATIVE_TLS ?= 1
export DO_NOT_TRACK = 1

VENV := .venv/.installed
DBT := build/dbt/.installed

.PHONY: demo test lint unit e2e faults bench down
.NOTPARALLEL:

demo: $(VENV)
	.venv/bin/cosmos-k8s demo --yes $(ARGS)

test: lint unit e2e

lint: $(VENV)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

unit: $(VENV) $(DBT)
	.venv/bin/pytest tests $(ARGS)

e2e: $(VENV) $(DBT)
	.venv/bin/pytest e2e --yes --durations=10 -m "not slow" $(ARGS)

faults: $(VENV) $(DBT)
	.venv/bin/pytest tests/results $(ARGS)
	.venv/bin/pytest e2e/faults --yes --capture=tee-sys $(ARGS)

bench: $(VENV) $(DBT) build/cosmos/.installed
	.venv/bin/python -m compileall -q cosmos_k8s
	.venv/bin/python -m e2e.benchmarks $(ARGS)

build/cosmos/.installed: requirements.lock | $(UV)
	@echo "Installing astronomer-cosmos, with the same Airflow, into build/cosmos"
	$(UV) venv --quiet --allow-existing --python $(PYTHON) build/cosmos
	$(UV) pip install --quiet --compile-bytecode --python build/cosmos -r requirements.lock astronomer-cosmos==1.15.1
	touch $@

# The tests leave their cluster running for the next time.
down: $(VENV)
	.venv/bin/python -m e2e.harness

build/uv/bin/uv:
	@echo "Installing uv into build/uv"
	$(PYTHON) -m venv build/uv
	build/uv/bin/pip install --quiet uv

$(VENV): requirements.lock pyproject.toml | $(UV)
	@echo "Installing Airflow, the development tools and this package into .venv, from requirements.lock"
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --requirement requirements.lock --editable .
	touch $@

# dbt has an environment of its own, because Airflow's must work without it.
$(DBT): | $(UV)
	@echo "Installing dbt-core 1.11 with the Postgres and DuckDB adapters into build/dbt"
	$(UV) venv --quiet --allow-existing --python $(PYTHON) build/dbt
	$(UV) pip install --quiet --compile-bytecode --python build/dbt 'dbt-core==1.11.*' dbt-postgres dbt-duckdb
	touch $@

# Not part of `make test`: each adapter needs an environment of its own. The check itself runs with no network (Linux).
ADAPTERS := athena bigquery clickhouse databricks duckdb exasol mysql oracle postgres redshift snowflake spark \
	sqlserver starrocks teradata trino vertica
.PHONY: adapters
adapters: $(VENV) $(ADAPTERS:%=build/adapters/%/.installed)
	unshare --map-root-user --net .venv/bin/pytest tests/profiles/check_adapters.py $(ARGS)

build/adapters/%/.installed: | $(UV)
	@echo "Installing dbt-$* into $(@D)"
	$(UV) venv --quiet --allow-existing --python 3.11 $(@D)
	$(UV) pip install --quiet --python $(@D) 'dbt-core>=1.7,<1.12' 'dbt-$(*:spark=spark[PyHive])>=1.7'
	touch $@
