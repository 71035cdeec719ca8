# Every target does its own set-up, and says what it installs. It needs make and Python 3.11 or later.
PYTHON ?= python3
UV := $(shell command -v uv || echo build/uv/bin/uv)
# Trust the machine's certificates, as pip does behind a company's proxy.
export UV_NATIVE_TLS ?= 1
export DO_NOT_TRACK = 1

VENV := .venv/.installed
DBT := build/dbt/.installed
EXTRAS := build/extras/.installed build/tools/.installed
# For an Airflow whose database is the cluster's Postgres.
DRIVERS := asyncpg psycopg2-binary

.PHONY: demo test lint unit initdb e2e e2e-helm e2e-all oldest faults bench down
.NOTPARALLEL:

demo: $(VENV)
	.venv/bin/cosmos-k8s demo --yes $(ARGS)

# Lint and the unit tests use one core, and the cluster's set-up the other.
test: $(VENV) $(DBT) initdb
	$(MAKE) lint unit & others=$$!; $(MAKE) e2e e2e-helm; cluster=$$?; wait $$others && exit $$cluster

lint: $(VENV)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

unit: $(VENV) $(DBT) initdb
	.venv/bin/pytest tests $(ARGS)

# Some unit tests start a Postgres of their own.
initdb:
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || \
		(echo "Installing Postgres with apt" && apt-get update -qq && apt-get install -y -qq postgresql >/dev/null)

e2e: $(VENV) $(DBT) $(EXTRAS) build/cosmos/.installed
	.venv/bin/pytest e2e --ignore=e2e/helm --ignore=e2e/versions --yes --durations=10 -m "not slow" $(ARGS)

e2e-all:
	$(MAKE) e2e ARGS="-m '' $(ARGS)"

e2e-helm: $(VENV) $(DBT)
	.venv/bin/pytest e2e/helm --yes --durations=5 $(ARGS)

# Airflow 3.1.0 with the providers of its day, and an image for each supported dbt.
oldest: $(DBT) build/oldest/.installed
	build/oldest/bin/pytest tests $(ARGS)
	build/oldest/bin/pytest e2e/versions --yes $(ARGS)

build/oldest/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) --exclude-newer 2025-10-20 \
		apache-airflow==3.1.0 hypothesis pytest $(DRIVERS) uv --editable .
	touch $@

# The optional providers slow every Airflow that has them, so only the tests that need them get them.
build/extras/.installed: requirements.lock pyproject.toml | $(UV)
	@echo "Installing Airflow with its Amazon and OpenLineage providers into $(@D)"
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	grep '^apache-airflow' requirements.lock > $(@D)/constraints.txt
	$(UV) pip install --quiet --compile-bytecode --python $(@D) --constraint $(@D)/constraints.txt --editable . \
		'apache-airflow-providers-amazon[s3fs]>=9.20' apache-airflow-providers-openlineage $(DRIVERS)
	touch $@

build/tools/.installed:
	@echo "Installing SeaweedFS into $(@D) with micromamba, and Chromium with apt if it is not on PATH"
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge seaweedfs
	[ -n "$$COSMOS_K8S_TEST_BROWSER" ] || command -v chromium || \
		(apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium >/dev/null)
	touch $@

faults: $(VENV) $(DBT)
	.venv/bin/pytest tests/execution $(ARGS)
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
	unshare --map-root-user --net sh -c 'ip link set lo up && .venv/bin/pytest tests/*/check_*.py $(ARGS)'

build/adapters/%/.installed: | $(UV)
	@echo "Installing dbt-$* into $(@D)"
	$(UV) venv --quiet --allow-existing --python 3.11 $(@D)
	$(UV) pip install --quiet --python $(@D) 'dbt-core>=1.7,<1.12' 'dbt-$(*:spark=spark[PyHive])>=1.7'
	touch $@
