"""What each coefficient stands for, since a name may be spelt in several ways, or shared by two coefficients."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import product

from ..errors import LmError, shorten
from ..model.block import Bucket
from ..model.design import Columns
from ..model.fit import Fit
from ..model.names import level_labels, name_patterns
from ..state.spec import Factor, Numeric, Spec

_PLAIN_FACTORS = ("factor", "as.factor", "c")


def require_distinct_names(fit: Fit, purpose: str) -> None:
    """For whatever finds a coefficient by its name."""
    for bucket in Bucket.each(fit):
        for names in name_patterns(bucket)[0]:
            if len(set(names)) < len(names):
                [(name, _)] = Counter(names).most_common(1)
                raise LmError(
                    f"Two coefficients are named {shorten(name)}, and {purpose} cannot tell them apart. Rename a "
                    "column, or write a factor as factor(f). coefficients() has a row for each."
                )


def meanings(fit: Fit, spec: Spec) -> dict[str, list[Hashable]]:
    """Of the first group, by name: a value for each coefficient, which is equal for the same one of any model."""
    found: dict[str, list[Hashable]] = {}
    for bucket in Bucket.each(fit):
        own = (meaning for columns in bucket.design.models[0] for meaning in _of_term(bucket, columns))
        for name, meaning in zip(name_patterns(bucket)[0][0], own, strict=True):
            found.setdefault(name, []).append(meaning)
        return found
    for term in spec.model.terms:  # a group with no fit has only the coefficients that involve no factor
        if not spec.factors_of(term):
            labels = [spec.variables[i].label for i in term.variables]
            for parts in product(*(_of_number(spec.numerics[i]) for i in term.variables)):
                name = ":".join(label + suffix for label, (_, suffix) in zip(labels, parts, strict=True))
                found.setdefault(name, []).append(frozenset(parts))
    return found | {"(Intercept)": [frozenset()]}


def _of_term(bucket: Bucket, columns: Columns) -> Iterator[Hashable]:
    """Sets, since x:z is z:x. The first variable varies fastest, as in the columns."""
    spec = bucket.spec
    choices = [_of_variable(bucket, columns, i) for i in reversed(columns.term.variables)]
    for parts in list(product(*choices))[int(columns.skips_first) :]:
        yield ("i", *parts) if spec.indicators(columns.term) else frozenset(parts)


def _of_variable(bucket: Bucket, columns: Columns, i: int) -> list[tuple[Hashable, str]]:
    """The variable and its level or suffix, for each of its columns."""
    spec = bucket.spec
    variable = spec.variables[i]
    key = _key(spec, columns, variable)
    if isinstance(variable, Numeric):
        return [(key, suffix) for _, suffix in _of_number(variable)]
    coding = columns.codings[i]
    if coding.named_by is None:  # f1 means another thing under each coding
        return [((key, variable.contrast), suffix) for suffix in coding.suffixes or [""]]
    f = spec.factors.index(i)
    return [(key, level) for level in level_labels(bucket, f).take(bucket.levels(f)[0, coding.named_by]).to_pylist()]


def _of_number(variable: Numeric) -> list[tuple[Hashable, str]]:
    return [(variable.key, suffix) for suffix in (variable.transform.names() if variable.transform else [""])]


def _key(spec: Spec, columns: Columns, variable: Numeric | Factor) -> str:
    """A variable's own key already ignores letter case, spacing and quotes."""
    if spec.indicators(columns.term):  # that key has the references too, and the coefficients' names do not
        return variable.argument or variable.label.lower()
    if variable.key in (f"{call} ( {variable.argument} )" for call in _PLAIN_FACTORS):
        return variable.argument
    return variable.key
