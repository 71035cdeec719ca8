"""Runs jobs in long-lived pods that have dbt imported."""
