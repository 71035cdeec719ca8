{# One row for each day from the first to the last, in a column named day. #}
{% macro days_between(first, last) %}
    select day::date as day from generate_series({{ first }}, {{ last }}, interval '1 day') as days (day)
{% endmacro %}

{% macro week_of(day) -%}
    date_trunc('week', {{ day }})::date
{%- endmacro %}

{% macro is_weekend(day) -%}
    extract(isodow from {{ day }}) >= 6
{%- endmacro %}
