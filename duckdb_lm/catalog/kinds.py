"""What a function may need of a model, and the kinds of model that lack it.

Every refusal of a kind of model by a function comes from here, as does the manual's table of what combines.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, Flag, auto
from functools import cache
from typing import Any


class Trait(Flag):
    """What sets a model apart from a plain linear one that was just fitted."""

    PLAIN = 0
    WEIGHTED = auto()
    INDICATORS = auto()  # it has i()
    ABSORBED = auto()
    SEVERAL_ABSORBED = auto()
    INSTRUMENTED = auto()
    ROBUST = auto()
    GENERALISED = auto()
    STORED = auto()


class Need(Enum):
    SUMS_OF_SQUARES = "sums of squares"
    ONE_STAGE = "a fit in one stage"
    CLASSICAL_ERRORS = "classical errors"
    LEVERAGES = "each row's leverage"
    LEVEL_ERRORS = "the covariance of the absorbed levels"
    COLUMNS = "a column for every level"
    EQUAL_WEIGHTS = "rows of equal weight"
    CODED_FACTORS = "factors that are coded by R's rules"
    ONE_STATE = "a state that merges"
    ROWS = "the fitted rows"


@dataclass(frozen=True)
class Kind:
    name: str
    traits: Trait  # it has all of these
    lacks: Mapping[Need, str]  # with the advice


_AS_COLUMNS = "absorb the largest, and put the others before the |, in factor(), if they have few levels."
_AS_FACTOR = "With up to 5,000 levels, write factor(f) in place of | f, and factor(a):factor(b) in place of | a^b."
_IN_PAIRS = "Differences of means need no such change: lm_pairs has them."
_ONE_FIT = "Fit it on all the rows together."

KINDS = (
    Kind("a model with weights", Trait.WEIGHTED, {Need.EQUAL_WEIGHTS: "Fit it without weights."}),
    Kind(
        "a model with i()",
        Trait.INDICATORS,
        {
            Need.CODED_FACTORS: "Write factor(f) for i(f) and factor(f):x for i(f, x), or combine its coefficients "
            "with lm_hypothesis."
        },
    ),
    Kind("a model with an absorbed factor", Trait.ABSORBED, {Need.COLUMNS: _AS_FACTOR}),
    Kind(
        "a model with several absorbed factors",
        Trait.SEVERAL_ABSORBED,
        {
            Need.LEVERAGES: _AS_COLUMNS.capitalize(),
            Need.LEVEL_ERRORS: f"{_AS_COLUMNS.capitalize()} {_IN_PAIRS}",
            Need.ONE_STATE: f"{_ONE_FIT} Or {_AS_COLUMNS}",
        },
    ),
    Kind(
        "a model with instruments",
        Trait.INSTRUMENTED,
        {
            Need.SUMS_OF_SQUARES: "Test its coefficients with lm_hypothesis.",
            Need.LEVERAGES: "Fit it without them.",
            Need.ONE_STAGE: "Fit it without them.",
        },
    ),
    Kind(
        "a model with robust or clustered errors",
        Trait.ROBUST,
        {
            Need.CLASSICAL_ERRORS: "Fit it without se and cluster.",
            Need.ONE_STATE: f"{_ONE_FIT} Or fit the parts without se and cluster.",
        },
    ),
    Kind(
        "a model with an absorbed factor and robust errors",
        Trait.ABSORBED | Trait.ROBUST,
        {Need.LEVEL_ERRORS: f"{_AS_FACTOR} {_IN_PAIRS}"},
    ),
    Kind("a generalised linear model", Trait.GENERALISED, {Need.ONE_STATE: _ONE_FIT}),
    Kind("a stored model", Trait.STORED, {Need.ROWS: "Fit it again from the data, with any se or cluster."}),
)


@cache
def lacking(traits: Trait, need: Need) -> Kind | None:
    """The kind by which a model of these traits lacks it, if any."""
    return next((kind for kind in KINDS if kind.traits in traits and need in kind.lacks), None)


@dataclass(frozen=True)
class Use:
    """What a function needs: always, or where an `argument` has one of some `values`."""

    needs: tuple[Need, ...]
    label: str = "{}"  # of the function's name
    argument: str = ""
    values: tuple[Any, ...] = ()
    advice: str = ""  # in place of the kind's
    only: Trait = Trait.PLAIN  # of the models that it concerns
    unless: Trait = Trait.PLAIN

    def is_made_by(self, arguments: Mapping[str, Any]) -> bool:
        return not self.argument or (self.argument in arguments and arguments[self.argument] in self.values)

    def unmet(self, traits: Trait) -> Iterator[tuple[Need, Kind]]:
        if self.only in traits and not self.unless & traits:
            yield from ((need, kind) for need in self.needs if (kind := lacking(traits, need)))

    def refusal(self, function: str, traits: Trait) -> str | None:
        for need, kind in self.unmet(traits):
            advice = self.advice or kind.lacks[need]
            label = self.label.format(function)
            subject = label if label.startswith(function) else label[0].upper() + label[1:]
            return f"{subject} needs {need.value}, which {kind.name} lacks. {advice}"
        return None


# Of any function that takes `se`.
ERROR_USES = (
    Use((Need.ROWS,), "a new se or cluster", "se", ("HC0", "HC1", "HC2", "HC3", "HAC")),
    Use((Need.LEVERAGES,), "HC2 or HC3", "se", ("HC2", "HC3"), "Use HC1, or cluster."),
)
