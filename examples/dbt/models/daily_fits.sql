-- One stored model for each day and region. Later runs read only the last day fitted, which may
-- have been incomplete, and the days after it. The key replaces a day's models, so no row counts twice.
-- Rows that arrive for an earlier day, or have no day, need --full-refresh.
{{ config(materialized="incremental", incremental_strategy="delete+insert", unique_key="day") }}

with recent as (
    select * from {{ ref("sales") }}
    {% if is_incremental() %}
    where day >= (select coalesce(max(day), date '-infinity') from {{ this }})
    {% endif %}
)
select * from lm_fit('log(units) ~ log(price)', 'recent', group_by := ['day', 'region'])
