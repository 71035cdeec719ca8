{# Stands in for the tool that would load the shop's orders, so that the project runs on an empty database. #}
{% macro load_raw_orders() %}
    create schema if not exists raw;
    create table if not exists raw.orders as
    select
        n as id,
        1 + n * n % 11 % 8 as customer_id,
        1 + n * 5 % 6 as product_id,
        1 + n % 4 as quantity,
        case when n % 17 = 0 then 'returned' else 'delivered' end as status,
        timestamp '2025-03-01 08:00' + n * interval '173 minutes' as ordered_at,
        now() as loaded_at
    from generate_series(1, 240) as numbers (n)
{% endmacro %}
