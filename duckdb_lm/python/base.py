"""What every kind of fitted model has: its description, its coefficients by term, and the ways to copy it."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from ..catalog.functions import FUNCTIONS
from ..errors import LmError, listing
from ..formula.tokens import lower_ascii
from .backend import Backend
from .display import as_html, as_text
from .frames import enum_columns
from .plotting import Plotting
from .terms import require_distinct_names


class FittedModel(Plotting):
    """A fitted model, or one for each group."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        scan = backend.fitting.scan
        self._enums = enum_columns(scan) if scan else {}

    @property
    def formula(self) -> str:
        return self._backend.formula

    @property
    def group_by(self) -> list[str]:
        return self._backend.group_by

    @property
    def n_groups(self) -> int:
        """How many models there are: 1 without `group_by`."""
        return self._backend.n_groups

    @property
    def weights(self) -> str | None:
        return self._backend.request.weights

    @property
    def errors(self) -> str:
        """The kind of standard error that results have by default, in words."""
        return self._backend.errors(with_counts=False)

    def __repr__(self) -> str:
        return as_text(self._backend)

    def _repr_html_(self) -> str:
        return as_html(self._backend)

    @property
    def coef(self) -> dict[str, float]:
        """The estimates of a single model by term, with NaN for an aliased one."""
        if self.n_groups != 1:
            raise LmError(
                f"coef is for a single model, and this has {self.n_groups:,}, by {listing(self.group_by)}. "
                "Use coefficients()."
            )
        require_distinct_names(self._backend.fit, "coef")
        rows = self._backend.records(self._backend.functions.coefficients)
        named = (row for row in rows if row["term"] is not None)
        return {row["term"]: float("nan") if row["estimate"] is None else row["estimate"] for row in named}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_backend": self._backend.detached(), "version": version("duckdb-lm")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (written := state.pop("version")) != version("duckdb-lm"):
            raise LmError(
                f"This model was pickled by duckdb_lm {written}, and only that version can read it. "
                "Fit it again, or move a linear model between versions with save() and load()."
            )
        vars(self).update(state)

    def __copy__(self) -> "FittedModel":
        """Unlike a pickle or a deep copy, it keeps the connection and the rows."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    def _formulas(self, others: "Sequence[str | FittedModel | Sequence[str]]", function: str) -> list[str]:
        """This model's formula and then the others', for a function that fits them all again."""
        purpose = function.partition("_")[2]
        listed = [each for other in others for each in ([other] if isinstance(other, str | FittedModel) else other)]
        models = [self, *(each for each in listed if isinstance(each, FittedModel))]
        for model in models:
            FUNCTIONS[function].check(model._backend.traits)
        self._backend.rows(purpose)  # a loaded model may have no formula either
        if len(models) > 1:
            for model in models:
                self._require_comparable(model, purpose)
        return [each if isinstance(each, str) else each._backend.request.formulas[0] for each in (self, *listed)]

    def _require_comparable(self, other: "FittedModel", purpose: str) -> None:
        """Refuses a model that its formula would not give on this model's data, weights and groups."""
        ours = self._backend
        theirs = other._backend
        advice = f"Fit all the models alike, or give {purpose} the other formula as text."
        if ours.family != theirs.family:
            raise LmError(f"{purpose} needs models with the same family and link, and these differ. {advice}")
        if any(part.spec.weights != ours.fit.part.spec.weights for part in theirs.fit.parts):
            raise LmError(f"{purpose} needs models with the same weights, and these differ. {advice}")
        if not are_same(other.group_by, self.group_by):
            raise LmError(f"{purpose} needs models with the same group_by, and these differ. {advice}")
        request = replace(theirs.request_for_rows(purpose), weights=self.weights)
        with ours.turn():
            is_same = theirs.was_fitted_on(ours.data(purpose), request)
        if not is_same:
            raise LmError(
                f"{purpose} needs models of the same data, and {other.formula} was fitted on other rows than this "
                f"model's data now has. {advice}"
            )


def are_same(names: Sequence[str], others: Sequence[str]) -> bool:
    return sorted(map(lower_ascii, names)) == sorted(map(lower_ascii, others))
