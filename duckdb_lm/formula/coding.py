"""R's choice, for each factor in each term, between contrasts and a dummy for every level.

In `y ~ a + a:b`, b gets contrasts because the rest of its term, a, is in an earlier term. The a in
`a:b` gets dummies, because b is in none.
"""

from collections.abc import Collection, Sequence


def with_dummies(terms: Sequence[tuple[int, ...]], factors: Collection[int], intercept: bool) -> list[frozenset[int]]:
    """For each term, the factors that get a dummy for every level."""
    containing: dict[int, set[int]] = {}  # variable: the earlier terms that have it
    chosen = []
    needs_constant = not intercept
    for index, term in enumerate(terms):
        present = [variable for variable in term if variable in factors]
        dummies = {factor for factor in present if not _is_covered([v for v in term if v != factor], containing)}
        if needs_constant and present:
            dummies.add(present[0])
            needs_constant = False
        chosen.append(frozenset(dummies))
        for variable in term:
            containing.setdefault(variable, set()).add(index)
    return chosen


def _is_covered(rest: list[int], containing: dict[int, set[int]]) -> bool:
    return not rest or bool(set.intersection(*(containing.get(variable, set()) for variable in rest)))
