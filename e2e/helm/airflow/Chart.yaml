apiVersion: v2
name: airflow
description: Stands in for the official chart where that cannot be had, with its values, service accounts and launcher role.
version: 0.1.0
