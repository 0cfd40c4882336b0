-- All-time estimates for each region, from the stored models alone.
{{ config(materialized="table") }}

with regional as (select * from lm_merge('{{ ref("daily_fits") }}', group_by := region))
select * from lm(models := regional)
