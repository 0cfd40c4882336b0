select *
from {{ ref("elasticities") }} merged
full join {{ ref("refitted") }} refitted using (region, term)
where not coalesce(abs(merged.estimate - refitted.estimate) < 1e-10, false)
