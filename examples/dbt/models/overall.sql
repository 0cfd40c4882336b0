-- One model for all rows. With no rows that is an error, so `dbt run --empty` asks only for the columns.
{{ config(materialized="table") }}

with sales as (select * from {{ ref("sales") }})
select * from lm_summary('log(units) ~ log(price) * region', 'sales')
{% if flags.EMPTY %} limit 0 {% endif %}
