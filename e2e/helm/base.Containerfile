# Stands in for the official Airflow image where no registry can be reached: its user, home and entrypoint.
ARG BASE
FROM ${BASE}
ARG AIRFLOW_VERSION
COPY requirements.lock /tmp/
RUN --mount=type=secret,id=certificates set -e; \
    if [ -s /run/secrets/certificates ]; then export PIP_CERT=/run/secrets/certificates SSL_CERT_FILE=/run/secrets/certificates; fi; \
    python3 -m venv /opt/python; \
    /opt/python/bin/pip install --quiet --no-cache-dir --target /tmp/uv uv; \
    /tmp/uv/bin/uv pip install --quiet --no-cache --compile-bytecode --python /opt/python --constraint /tmp/requirements.lock \
        apache-airflow apache-airflow-providers-cncf-kubernetes asyncpg psycopg2-binary; \
    rm -rf /tmp/uv; \
    echo 'airflow:x:50000:0::/opt/airflow:/bin/bash' >>/etc/passwd; \
    printf '#!/bin/bash\nexec "$@"\n' >/entrypoint; chmod 755 /entrypoint; \
    mkdir -p /opt/airflow/dags /opt/airflow/logs; chown -R 50000:0 /opt/airflow /opt/python
ENV PATH=/opt/python/bin:$PATH AIRFLOW_HOME=/opt/airflow AIRFLOW_VERSION=${AIRFLOW_VERSION}
USER 50000:0
WORKDIR /opt/airflow
ENTRYPOINT ["/entrypoint"]
