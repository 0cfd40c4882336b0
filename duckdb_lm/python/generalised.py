"""The Python interface to generalised linear models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..calls.arguments import read_arguments, request_of
from ..catalog.functions import FUNCTIONS
from . import scoring
from .backend import Backend, opened
from .base import FittedModel
from .data import Connection, Relation
from .plotting import Names


def glm(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    group_by: Names = None,
    weights: str | None = None,
    contrasts: str | Mapping[str, Any] | None = None,
    se: str | None = None,
    cluster: Names = None,
    con: Connection | None = None,
) -> "GeneralisedLinearModel":
    """Fits a model, or one for each group. The arguments are those of the SQL function `glm`.

    `data` and `con` are as in `duckdb_lm.lm`.
    """
    given = {
        "formula": formula,
        "family": family,
        "link": link,
        "group_by": group_by,
        "weights": weights,
        "contrasts": contrasts,
        "se": se,
        "cluster": cluster,
    }
    arguments = read_arguments(FUNCTIONS["glm"], given)
    request = replace(request_of(arguments), summarises=True)  # so that a summary needs no rows
    with opened(data, con) as rows:
        return GeneralisedLinearModel(Backend.of(request, rows, con))


class GeneralisedLinearModel(FittedModel):
    """A fitted model, or one for each group. Methods return the columns of the SQL function that they name."""

    @property
    def family(self) -> str:
        assert self._backend.family
        return self._backend.family.name

    @property
    def link(self) -> str:
        assert self._backend.family
        return self._backend.family.link_name

    def coefficients(self, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`glm`"""
        return self._backend.table("glm", se=se, level=level, prefix=prefix)

    def summary(self, *, prefix: str = "") -> Relation:
        """`glm_summary`"""
        return self._backend.table("glm_summary", prefix=prefix)

    def compare(self, *others: "str | GeneralisedLinearModel | Sequence[str]", prefix: str = "") -> Relation:
        """`glm_compare`, of this model and then the others. It reads the data again, for the rows complete in all."""
        formulas = self._formulas(others, "glm_compare")
        return self._backend.table("glm_compare", formulas=formulas, data=self._backend.data("compare"), prefix=prefix)

    def residuals(self, data: Any = None, *, columns: Sequence[str] | None = None, prefix: str = "") -> Relation:
        """`glm_residuals`, for the fitted rows, which are read again, or for `data`. `columns` limits the input's."""
        return self._backend.input_rows("glm_residuals", data, columns, prefix=prefix)

    def predict(self, newdata: Any = None, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`glm_predict`"""
        return self._backend.input_rows("glm_predict", newdata, level=level, se=se, prefix=prefix)

    def to_sql(self, table: str, dialect: str = "duckdb", *, newdata: Any = None) -> str:
        """A SELECT of a table's columns and the mean, `predicted`. The arguments are as in `LinearModel.to_sql`."""
        return scoring.select(self._backend, table, dialect, newdata)
