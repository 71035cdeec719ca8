"""The only code that knows dbt's insides."""
