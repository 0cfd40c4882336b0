select *
from {{ ref("elasticities") }} merged
full join {{ ref("refitted") }} refitted on merged.region is not distinct from refitted.region and merged.term = refitted.term
where not coalesce(abs(merged.estimate - refitted.estimate) < 1e-10, merged.estimate is not distinct from refitted.estimate)
