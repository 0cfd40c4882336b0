"""The reference grid of marginal means, as in emmeans: where each variable is held.

A covariate is held at its value in `at`, or else at its mean. One with only two values takes each of
them in half of the grid's *points*, over which every term is averaged. Arrays here have the axes
[combination of `at`, point, group].

Take `y ~ f + x * d + z` with `at := {'z': [10, 20]}`, where x has mean 3 and d is only ever 0 or 1.
There are two combinations, each of two points:

                 point 0         point 1
    z = 10       x = 3, d = 0    x = 3, d = 1
    z = 20       x = 3, d = 0    x = 3, d = 1

Over the points, the column d averages 0.5 and x:d averages 1.5, however rare d = 1 is in the data.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from ..errors import LmError, nearest, shorten
from ..formula.tokens import lower_ascii, tokenize
from ..kernels.simd import Array
from ..model.fit import Part
from ..state.spec import Factor, Numeric, Reads, Spec, answers_to
from .at import UNITS, At, Setting, combinations, count_combinations

MOST_NUMBERS = 1 << 27
_INSTEAD = "use lm_predict on rows of your choice"


class ReferenceGrid:
    """For the fitted `groups` of one part. `shown` has the factors whose levels get rows of their own."""

    def __init__(self, part: Part, groups: Array, shown: Sequence[int], at: At) -> None:
        self.part = part
        self.groups = np.sort(groups)
        spec = part.spec
        self._spec = spec
        self._reads = _predictors(spec)
        self._has_means = part.averages.is_known(np.arange(len(part.is_fitted))) & (spec.covariates is not None)
        self._has_format_1 = not self._has_means[groups].all()
        self.combinations = count_combinations(at)
        self._check_size(1)
        self._set_covariates: dict[str, Array] = {}
        self._set_variables: dict[int, Array] = {}
        self._set_scaled: set[int] = set()  # those whose value is that of scale()'s result
        for setting, places in zip(at, combinations(at), strict=True):
            self._set(setting, places)
        self.computed = self._to_compute(shown) if self._has_means[groups].any() else []
        self._bits = self._assign_bits()
        self.points = 2 ** (1 + max(self._bits.values(), default=-1))
        self._check_size(self.points)
        self.values: dict[int, Array] = {}  # of the computed variables: numbers, or the codes of levels

    def _check_size(self, points: int) -> None:
        if self.combinations * points * max(1, len(self.groups)) * max(1, len(self._reads)) > MOST_NUMBERS:
            raise LmError(
                "The grid of these means is too large. Give fewer values in at, or use it to set columns that have "
                "only two values."
            )

    def _label(self, i: int) -> str:
        return shorten(self._spec.variables[i].label)

    def _readers(self, keys: Sequence[str]) -> list[int]:
        return [i for i, reads in self._reads.items() if not set(keys).isdisjoint(reads.keys)]

    def _set(self, setting: Setting, places: Array) -> None:
        key = self._covariate_named(setting.name)
        if key is not None and not self._has_format_1:
            if key in self._set_covariates:
                raise LmError(f"at sets {shorten(setting.name)} twice.")
            self._set_covariates[key] = setting.numbers(UNITS[self._spec.covariate_types[key]])[places]
            return
        i = self._variable_named(setting.name)
        if i in self._set_variables:
            raise LmError(f"at sets {self._label(i)} twice.")
        variable = self._spec.numerics[i]
        self._set_variables[i] = setting.numbers(variable.unit)[places]
        if variable.transform and variable.transform.is_rescaling and _key(setting.name) == variable.key:
            self._set_scaled.add(i)

    def _covariate_named(self, name: str) -> str | None:
        keys = (key for key in (lower_ascii(name), _key(name)) if key in self._spec.covariate_types)
        return next((key for key in keys if self._readers([key])), None)

    def _variable_named(self, name: str) -> int:
        spec = self._spec
        usable = {i: variable for i, variable in spec.numerics.items() if i in self._reads}
        found = sorted((v.label.lower() != name.lower(), i) for i, v in usable.items() if answers_to(v, name))
        if not found:
            if any(isinstance(each, Factor) and answers_to(each, name) for each in spec.variables):
                raise LmError(f"at: {shorten(name)} is a factor. Name it among the factors, for a row at each level.")
            known = [variable.label for variable in usable.values()]
            if self._has_format_1:
                advice = nearest(name, known, "variables")
                raise LmError(f"at: a model in format 1 has only its variables, as the formula writes them. {advice}")
            known += [key for key in spec.covariate_types if self._readers([key])]
            advice = nearest(name, known, "numeric variables")
            raise LmError(f"at: {shorten(name)} is not a numeric column or variable of the model. {advice}")
        i = found[0][1]
        for other in self._readers(self._reads[i].keys):
            if other != i:
                column = next(key for key in self._reads[i].keys if key in self._reads[other].keys)
                advice = f"Set the column, as in at := {{'{shorten(column)}': 1}}."
                if self._has_format_1:
                    advice = "A model in format 1 cannot compute one from the other. Fit it again with lm_fit."
                elif column not in spec.covariate_types:
                    advice = f"To set both, {_INSTEAD}."
                raise LmError(
                    f"at: {self._label(i)} cannot be set alone, since {self._label(other)} also uses "
                    f"{shorten(column)}. {advice}"
                )
        return i

    def _to_compute(self, shown: Sequence[int]) -> list[int]:
        """The variables that the formula's SQL must compute from the covariates."""
        spec = self._spec
        computed = []
        free = {i for i in self._reads if isinstance(spec.variables[i], Factor) and not self._is_held(i)} | set(shown)
        for i, reads in self._reads.items():
            is_set = not self._set_covariates.keys().isdisjoint(reads.keys)
            if is_set and (i in self._set_variables or i in free):
                raise LmError(
                    f"at sets a column of {self._label(i)}, which is also set, absorbed or named among the factors. "
                    "Leave out one of the two."
                )
            if i in free:
                self._check_free(i, free, shown)
            elif i not in self._set_variables and not (reads.is_plain and i in spec.numerics):
                computed.append(i)
        for i in computed:
            for key in self._reads[i].keys:
                if key not in spec.covariate_types:
                    raise LmError(
                        f"{self._label(i)} is computed from {shorten(key)}, which is not a number and has no mean. "
                        f"Write it as an interaction with a factor, or {_INSTEAD}."
                    )
        return computed

    def _is_held(self, i: int) -> bool:
        """Whether a factor has the level that its columns give it, as the condition I(x > 0) has in emmeans."""
        factor = self._spec.variables[i]
        reads = self._reads[i]
        assert isinstance(factor, Factor)
        if i in self._spec.absorbed_variables:
            return False
        if not self._set_covariates.keys().isdisjoint(reads.keys):
            return True
        if not factor.is_implicit or not reads.keys or not set(reads.keys) <= self._spec.covariate_types.keys():
            return False
        return factor.type.family == "boolean" or any(
            other in self._spec.numerics for other in self._readers(reads.keys)
        )

    def _check_free(self, i: int, free: set[int], shown: Sequence[int]) -> None:
        """A factor takes all its levels only if no other variable would have to follow it."""
        for key in self._reads[i].keys:
            has_mean = key in self._spec.covariate_types
            for other in self._readers([key]):
                if other == i or (other in free and has_mean):
                    continue
                advice = f"To choose its values, {_INSTEAD}."
                if has_mean and i not in self._spec.absorbed_variables:
                    advice = f"Give its values in place of the factor, as in at := {{'{shorten(key)}': [1, 2]}}."
                raise LmError(
                    f"The factor {self._label(i)} and {self._label(other)} both use {shorten(key)}, so means cannot "
                    f"{'vary' if i in shown else 'average over'} one and hold the other. {advice}"
                )

    def _assign_bits(self) -> dict[str, int]:
        """The bit of a point's number that picks each two-valued covariate's value.

        Covariates that meet in no term can share a bit, so thirty dummies need two points and not 2³⁰.
        """
        spec = self._spec
        model = self._spec.model
        groups = self.groups[self._has_means[self.groups]]
        unset = (key for key in spec.covariate_types if key not in self._set_covariates)
        partners: dict[str, set[str]] = {k: set() for k in unset if self.part.averages.has_two_values(k, groups).any()}
        moving = {*self.computed, *spec.numerics} - set(self._set_variables)
        for variables in (*(term.variables for term in model.terms), *((i,) for i in model.offsets)):
            keys = {key for i in variables if i in moving for key in self._reads[i].keys if key in partners}
            for key in keys:
                partners[key] |= keys
        bits: dict[str, int] = {}
        for key, own in partners.items():
            taken = {bits.get(other) for other in own}
            bits[key] = next(bit for bit in itertools.count() if bit not in taken)
        return bits

    def shape(self, groups: Array) -> tuple[int, int, int]:
        return self.combinations, self.points, len(groups)

    def covariate(self, key: str, groups: Array) -> Array:
        if key in self._set_covariates:
            values = self._set_covariates[key][:, None, None]
        elif key in self._spec.covariate_types:
            sides = np.arange(self.points) >> self._bits.get(key, 0) & 1
            values = self.part.averages.held(key, groups).T[sides]
        else:
            values = np.array(np.nan)
        return np.broadcast_to(values, self.shape(groups))

    def numeric(self, i: int, groups: Array) -> list[Array]:
        """The columns of a numeric variable."""
        if i in self._set_variables:
            x = np.broadcast_to(self._set_variables[i][:, None, None], self.shape(groups))
            return [x] if i in self._set_scaled else self._transformed(i, x, groups)
        if i in self.values:
            x = self.values[i][:, :, np.searchsorted(self.groups, groups)]
        else:
            x = self.covariate(next(iter(self._reads[i].keys), ""), groups)
        columns = self._transformed(i, x, groups)
        if not self._has_format_1:
            return columns
        pairs = zip(columns, self._at_weighted_mean(i, groups), strict=True)
        return [np.where(self._has_means[groups], column, weighted) for column, weighted in pairs]

    def coding(self, i: int, matrix: Array, groups: Array) -> Array:
        """The rows of a computed factor's coding matrix, on a last axis. They are NaN for an unseen level."""
        codes = self.values[i][:, :, np.searchsorted(self.groups, groups)].astype(np.int64)
        rows = np.where(codes[..., None] >= 0, matrix[codes], np.nan)
        return np.where(self._has_means[groups, None], rows, matrix.mean(axis=0))

    def _transformed(self, i: int, x: Array, groups: Array) -> list[Array]:
        transform = self._spec.numerics[i].transform
        return transform.apply(x, self._constants(i, groups)) if transform else [x]

    def _constants(self, i: int, groups: Array) -> Array | None:
        return self.part.constants[i][groups] if i in self.part.constants else None

    def _at_weighted_mean(self, i: int, groups: Array) -> list[Array]:
        """All that a model in format 1 can give."""
        variable = self._spec.numerics[i]
        mean = self.part.index.means[groups, 1 + self._spec.product_of(((i, 0),))]
        if variable.width == 1:
            return [mean]
        assert variable.transform
        return self._transformed(i, variable.transform.original(mean, self._constants(i, groups)), groups)


def _key(text: str) -> str:
    try:
        return tokenize(text).key
    except LmError:  # a column's name need not be an expression
        return text


def _predictors(spec: Spec) -> dict[int, Reads]:
    model = spec.model
    used = {*(i for term in model.terms for i in term.variables), *model.offsets, *spec.factors}
    return {i: spec.reads[i] if spec.reads else _names_in(spec.variables[i]) for i in sorted(used)}


def _names_in(variable: Numeric | Factor) -> Reads:
    """Format 1 does not say which columns a variable reads, so any name but a function's may be one."""
    try:
        tokens = tokenize(variable.key).tokens
    except LmError:
        tokens = ()
    following = [*(token.text for token in tokens[1:]), ""]
    names = (token.value for token, after in zip(tokens, following, strict=False) if token.is_name and after != "(")
    return Reads((*names, variable.key))
