-- Made-up sales, with a price elasticity of -1.5 in the north and -0.8 in the south.
{{ config(event_time="day") }}

with prices as (
    select
        date '2025-01-01' + (i // 200)::integer as day,
        ['north', 'south'][1 + i % 2] as region,
        2 + hash(i) % 800 / 100 as price,
        hash(i, 'noise') % 1000 / 5000 as noise
    from range(200 * {{ var("days") }}) t(i)
)
select day, region, price, exp(5 + noise - if(region = 'north', 1.5, 0.8) * ln(price)) as units
from prices
