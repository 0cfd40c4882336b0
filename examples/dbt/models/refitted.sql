-- The same estimates from the rows.
{{ config(materialized="table") }}

with sales as (select * from {{ ref("sales") }})
select * from lm('log(units) ~ log(price)', 'sales', group_by := 'region')
