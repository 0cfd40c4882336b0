-- All-time estimates for each region, from the stored models alone.
{{ config(materialized="table") }}

with daily as (select * from {{ ref("daily_fits") }}),
regional as (select * from lm_merge('daily', group_by := 'region'))
select * from lm(models := 'regional')
