apiVersion: v2
name: cosmos-k8s
description: The rights, namespace and service account that Airflow needs to run dbt with cosmos-k8s.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
