-- The same estimates from the rows.
{{ config(materialized="table") }}

select * from lm('log(units) ~ log(price)', '{{ ref("sales") }}', group_by := region)
