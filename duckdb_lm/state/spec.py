"""What is fitted: formulas whose variables have been given kinds, and the layout of their state.

In `y ~ x * f + z` every model column is a constant times 1, x or z once the level of f is known. So
the state holds only the *products* x, z and y, for each *cell* (a group and a level of each factor).
A *slot* pairs a set of factors with a product; it has one *feature* for each combination of levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product as choices
from typing import NamedTuple

from ..formula.transform import Transform
from ..formula.variables import Indicators
from .settings import Settings

# The relative rounding that a value of each type may carry.
INTEGER_ROUNDING = 2.0**-52
DOUBLE_ROUNDING = 2.0**-47
FLOAT_ROUNDING = 2.0**-23
CONSTANT = -1  # in place of a product

Contrast = str | tuple[tuple[float, ...], ...]  # a name, or a coding matrix with a row for each level

_WORDS = ("integer", "boolean", "real", "date", "timestamp", "enum")
FAMILIES = (*_WORDS, "text", "sorted")  # and "ranked", which cannot be stored


@dataclass(frozen=True)
class KeyType:
    """How the values of a group key or factor are told apart, ordered and named."""

    family: str  # one of _WORDS, "text", or for values that come with a label "sorted" or "ranked"
    detail: str = ""  # the rest of what must agree for two values to be comparable
    labels: tuple[str, ...] = field(default=(), compare=False)  # of an ENUM

    @property
    def is_word(self) -> bool:
        return self.family in _WORDS

    @property
    def is_integral(self) -> bool:
        """Whether the word is an integer that orders the values, and from which SQL can restore them."""
        return self.is_word and self.family not in ("real", "enum")

    @property
    def is_labelled(self) -> bool:
        return self.family in ("enum", "sorted", "ranked")


@dataclass(frozen=True)
class Numeric:
    label: str = field(compare=False)
    key: str
    unit: str = "number"  # or a time's, such as "days"; or "unused" for a variable that only marks missing rows
    rounding: float = field(default=DOUBLE_ROUNDING, compare=False)
    transform: Transform | None = None
    argument: str = ""  # the key of what the transform is applied to
    counted_units: tuple[str, ...] = ()  # of the argument of each as.numeric() and epoch(); format 1 has none
    outcomes: tuple[str, ...] = ()  # of an ENUM as a binomial response: the levels that count as 0 and 1

    @property
    def width(self) -> int:
        return self.transform.width if self.transform else 1


@dataclass(frozen=True)
class Factor:
    label: str = field(compare=False)
    key: str
    type: KeyType
    contrast: Contrast = "treatment"
    reference: str | int | None = None
    argument: str = ""  # the key of what is inside factor()
    is_implicit: bool = False  # a factor by its type alone
    is_column: bool = field(default=False, compare=False)  # and a bare column
    counted_units: tuple[str, ...] = ()  # as for Numeric
    indicators: Indicators | None = field(default=None, compare=False)  # inside i(), whose call is in the key


def with_contrasts(variables: Sequence[Numeric | Factor]) -> set[int]:
    """The factors that R's rules code, which are those outside i()."""
    return {i for i, variable in enumerate(variables) if isinstance(variable, Factor) and not variable.indicators}


def answers_to(variable: Numeric | Factor, name: str) -> bool:
    """A variable answers to its text, and `factor(cyl)` or `poly(x, 2)` also to its argument."""
    squeezed = {"".join(text.lower().split()) for text in (variable.label, variable.key, variable.argument) if text}
    return "".join(name.lower().split()) in squeezed


class Covariate(NamedTuple):
    """A column or window whose mean is kept, or a constant of a scale() inside an expression."""

    key: str
    type: str = "DOUBLE"  # or one of SQL's types of time


class Reads(NamedTuple):
    """The columns and windows that a predictor is computed from. Those that have no mean are not covariates."""

    keys: tuple[str, ...] = ()
    is_plain: bool = False  # whether it is the first of them, or poly(), scale(), offset() or factor() of that


class Term(NamedTuple):
    variables: tuple[int, ...]
    dummies: frozenset[int]


@dataclass(frozen=True)
class Model:
    text: str = field(compare=False)
    key: str
    response: int | None
    offsets: tuple[int, ...]
    intercept: bool
    terms: tuple[Term, ...]


class Product(NamedTuple):
    """Base columns, each a (variable, column of it), multiplied together, less some offsets."""

    parts: tuple[tuple[int, int], ...]
    less: tuple[int, ...] = ()
    is_response: bool = False


class Slot(NamedTuple):
    factors: tuple[int, ...]  # positions in Spec.factors
    product: int


@dataclass(frozen=True, eq=False)
class Spec:
    variables: tuple[Numeric | Factor, ...]
    models: tuple[Model, ...]  # more than one only in a comparison
    absorbed: tuple[tuple[int, ...], ...] = ()  # the variables of each absorbed factor
    weights: str | None = None  # the key of their expression
    is_windowed: bool = False
    covariates: tuple[Covariate, ...] | None = None  # None if they were not gathered, as in format 1
    reads: tuple[Reads, ...] = ()  # for each variable, if there are covariates
    first_stage: Model | None = None  # its terms are the instruments, the exogenous regressors among them
    instrumented: int = 0  # how many of the model's terms are, which come first
    trials: int | None = None  # the variable that has those of cbind(), which the weights include
    settings: Settings = ()  # those that its terms depend on, if the model may outlive its query

    @property
    def model(self) -> Model:
        return self.models[0]

    @property
    def all_models(self) -> tuple[Model, ...]:
        """Those that have columns in the state."""
        return (*self.models, self.first_stage) if self.first_stage else self.models

    @cached_property
    def absorbed_variables(self) -> frozenset[int]:
        return frozenset(i for members in self.absorbed for i in members)

    @cached_property
    def stratum(self) -> int | None:
        """A variable that keys the cells but has no columns, within whose levels the rows are centred."""
        return self.absorbed[0][0] if len(self.absorbed) == 1 else None

    @cached_property
    def covariate_types(self) -> dict[str, str]:
        return dict(self.covariates or ())

    @cached_property
    def factors(self) -> tuple[int, ...]:
        """The variables that key the cells, any stratum last."""
        plain = [i for i, v in enumerate(self.variables) if isinstance(v, Factor) and i not in self.absorbed_variables]
        return (*plain, *([] if self.stratum is None else [self.stratum]))

    @cached_property
    def coded(self) -> int:
        """How many of the factors become columns."""
        return len(self.factors) - (self.stratum is not None)

    @property
    def is_slight(self) -> bool:
        """Whether its models have few columns, whatever the rows hold."""
        return not self.coded and len(self.absorbed) < 2 and len(self.products) <= 16

    @cached_property
    def numerics(self) -> dict[int, Numeric]:
        return {i: v for i, v in enumerate(self.variables) if isinstance(v, Numeric)}

    @cached_property
    def learnt(self) -> dict[int, Transform]:
        return {i: v.transform for i, v in self.numerics.items() if v.transform and v.transform.is_learnt}

    def factor(self, position: int) -> Factor:
        variable = self.variables[self.factors[position]]
        assert isinstance(variable, Factor)
        return variable

    def indicators(self, term: Term) -> Indicators | None:
        """Of the factor of an i() term, which is its last variable."""
        last = self.variables[term.variables[-1]] if term.variables else None
        return last.indicators if isinstance(last, Factor) else None

    def label(self, term: Term) -> str:
        if indicators := self.indicators(term):
            return indicators.call
        return ":".join(self.variables[i].label for i in term.variables)

    def parts(self, term: Term) -> list[tuple[tuple[int, int], ...]]:
        """The numeric part of each of a term's columns."""
        numerics = [i for i in term.variables if i in self.numerics]
        return list(choices(*([(i, k) for k in range(self.numerics[i].width)] for i in numerics)))

    def factors_of(self, term: Term) -> tuple[int, ...]:
        return tuple(sorted(self.factors.index(i) for i in term.variables if i not in self.numerics))

    def product_of(self, parts: tuple[tuple[int, int], ...]) -> int:
        return self.products[Product(tuple(sorted(parts)))] if parts else CONSTANT

    def response_of(self, model: Model) -> Product:
        return Product(() if model.response is None else ((model.response, 0),), model.offsets, True)

    @cached_property
    def products(self) -> dict[Product, int]:
        """Every product by its number. Each variable is also there alone, as the stored format has it."""
        used = [parts for model in self.all_models for term in model.terms for parts in self.parts(term) if parts]
        found = [Product(tuple(sorted(parts))) for parts in used]
        found += [Product((part,)) for parts in used for part in parts]
        found += [Product(((i, 0),)) for model in self.all_models for i in model.offsets]
        found += [self.response_of(model) for model in self.all_models]
        return {product: number for number, product in enumerate(dict.fromkeys(found))}

    @cached_property
    def slots(self) -> dict[Slot, int]:
        """Every slot by its number. Each has a partner with no product, through which its shift can change."""
        found = [
            Slot(self.factors_of(term), self.product_of(parts))
            for model in self.all_models
            for term in model.terms
            for parts in self.parts(term)
        ]
        found += [Slot((), self.products[self.response_of(model)]) for model in self.all_models]
        partners = [Slot(slot.factors, CONSTANT) for slot in found]
        return {slot: number for number, slot in enumerate(dict.fromkeys([Slot((), CONSTANT), *partners, *found]))}

    @cached_property
    def slope_factors(self) -> tuple[int, ...]:
        """The factors that interact with numbers. Only they need triangles of their own."""
        return tuple(sorted({f for slot in self.slots if slot.product != CONSTANT for f in slot.factors}))

    def rounding(self, product: Product) -> float:
        return sum(self.numerics[i].rounding for i, _ in product.parts)
