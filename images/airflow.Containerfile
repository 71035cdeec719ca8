# Airflow with cosmos-k8s. Build it from the top of a clone:
#   docker build --file images/airflow.Containerfile --tag registry.example.com/airflow-dbt:1 .
ARG BASE=apache/airflow:3.4.1
FROM ${BASE}
COPY --chown=50000:0 pyproject.toml README.md LICENSE /tmp/cosmos-k8s/
COPY --chown=50000:0 cosmos_k8s /tmp/cosmos-k8s/cosmos_k8s
COPY --chown=50000:0 images /tmp/cosmos-k8s/images
COPY --chown=50000:0 examples /tmp/cosmos-k8s/examples
# Naming Airflow's own version keeps pip from changing it.
RUN --mount=type=secret,id=certificates,mode=0444 set -e; \
    if [ -s /run/secrets/certificates ]; then export PIP_CERT=/run/secrets/certificates; fi; \
    pip install --quiet --no-cache-dir "apache-airflow==${AIRFLOW_VERSION}" /tmp/cosmos-k8s; \
    rm -rf /tmp/cosmos-k8s
