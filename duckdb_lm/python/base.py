"""What every kind of fitted model has: its description, its coefficients by term, and the ways to copy it."""

from importlib.metadata import version
from typing import Any

from ..errors import LmError, listing
from .display import as_html, as_text
from .fitted import Fitted
from .frames import enum_columns
from .plotting import Plotting


class Model(Plotting):
    """A fitted model, or one for each group."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        rows = fitted.models.input
        self._enums = enum_columns(rows.schema, rows.scan) if rows else {}

    @property
    def formula(self) -> str:
        return self._fitted.formula

    @property
    def group_by(self) -> list[str]:
        return self._fitted.group_by

    @property
    def n_groups(self) -> int:
        """How many models there are: 1 without `group_by`."""
        return self._fitted.n_groups

    @property
    def weights(self) -> str | None:
        return self._fitted.request.weights

    @property
    def errors(self) -> str:
        """The kind of standard error that results have by default, in words."""
        return self._fitted.kind_of_errors

    def __repr__(self) -> str:
        return as_text(self._fitted)

    def _repr_html_(self) -> str:
        return as_html(self._fitted)

    @property
    def coef(self) -> dict[str, float]:
        """The estimates of a single model by term, with NaN for an aliased one."""
        if self.n_groups != 1:
            raise LmError(
                f"coef is for a single model, and this has {self.n_groups:,}, by {listing(self.group_by)}. "
                "Use coefficients()."
            )
        rows = self._fitted.records(self._fitted.functions.coefficients)
        named = (row for row in rows if row["term"] is not None)
        return {row["term"]: float("nan") if row["estimate"] is None else row["estimate"] for row in named}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fitted": self._fitted.detached(), "version": version("duckdb-lm")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (written := state.pop("version")) != version("duckdb-lm"):
            raise LmError(
                f"This model was pickled by duckdb_lm {written}, and only that version can read it. "
                "Fit it again, or move it between versions with save() and load()."
            )
        vars(self).update(state)

    def __copy__(self) -> "Model":
        """Unlike a pickle or a deep copy, it keeps the connection and the rows."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy
