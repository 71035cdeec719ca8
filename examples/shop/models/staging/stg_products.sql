select id as product_id, name as product_name, category, (price_cents / 100.0)::numeric(10, 2) as price
from {{ ref('products') }}
