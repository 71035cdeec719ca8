name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

# The repository's settings give the variable REGISTRY, a host and a path, and the secrets REGISTRY_USER and
# REGISTRY_PASSWORD. PyPI must trust this workflow as a publisher.
env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  test:
    uses: ./.github/workflows/test.yml

  check:
    needs: test
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the version of the package and of the chart
        run: |
          grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
          grep --fixed-strings --line-regexp "version: ${GITHUB_REF_NAME#v}" helm/cosmos-k8s/Chart.yaml

  wheel:
    needs: check
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build
      - uses: pypa/gh-action-pypi-publish@release/v1

  chart:
    needs: check
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - env:
          LOGIN: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          helm registry login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin <<<"$PASSWORD"
          helm package helm/cosmos-k8s
          helm push cosmos-k8s-*.tgz "oci://$REGISTRY/charts"

  images:
    needs: check
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        adapter: [postgres, redshift, snowflake, bigquery, databricks, trino, duckdb]
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - env:
          ADAPTER: ${{ matrix.adapter }}
          LOGIN: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin <<<"$PASSWORD"
          docker buildx build images --file images/Containerfile --target dbt --platform linux/amd64,linux/arm64 \
            --build-arg "REQUIREMENTS=dbt-core==1.11.* dbt-$ADAPTER" \
            --tag "$REGISTRY/dbt-$ADAPTER:${GITHUB_REF_NAME#v}" --push
