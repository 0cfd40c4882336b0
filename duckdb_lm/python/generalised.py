"""The Python interface to generalised linear models."""

import copyreg
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..calls.arguments import read_arguments, request_of
from ..catalog.functions import FUNCTIONS
from ..model.generalised.families import Family, family_of
from ..scoring.links import inverse_link
from . import scoring
from .base import Model
from .data import Connection, Relation
from .fitted import Fitted, opened
from .plotting import Names

# A family holds functions that cannot be pickled, and its names find them again.
copyreg.pickle(Family, lambda family: (family_of, (family.name, family.link_name)))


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
        return GeneralisedLinearModel(Fitted.of(request, rows, con, arguments["se"]))


class GeneralisedLinearModel(Model):
    """A fitted model, or one for each group. Methods return the columns of the SQL function that they name."""

    @property
    def family(self) -> str:
        assert self._fitted.family
        return self._fitted.family.name

    @property
    def link(self) -> str:
        assert self._fitted.family
        return self._fitted.family.link_name

    def coefficients(self, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`glm`"""
        return self._fitted.table("glm", se=se, level=level, prefix=prefix)

    def summary(self, *, prefix: str = "") -> Relation:
        """`glm_summary`"""
        return self._fitted.table("glm_summary", prefix=prefix)

    def compare(self, *others: "str | GeneralisedLinearModel | Sequence[str]", prefix: str = "") -> Relation:
        """`glm_compare`, of this model and then the others. It reads the data again, for the rows complete in all."""
        formulas = self._compared(others, "Read the Wald tests in coefficients(), or fit it without se and cluster.")
        return self._fitted.table("glm_compare", formulas=formulas, data=self._fitted.data("compare"), prefix=prefix)

    def residuals(self, data: Any = None, *, columns: Sequence[str] | None = None, prefix: str = "") -> Relation:
        """`glm_residuals`, for the fitted rows, which are read again, or for `data`. `columns` limits the input's."""
        return self._fitted.input_rows("glm_residuals", data, columns, prefix=prefix)

    def predict(self, newdata: Any = None, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`glm_predict`"""
        return self._fitted.input_rows("glm_predict", newdata, level=level, se=se, prefix=prefix)

    def to_sql(self, table: str, dialect: str = "duckdb", *, newdata: Any = None) -> str:
        """A SELECT of a table's columns and the mean, `predicted`. The arguments are as in `LinearModel.to_sql`."""
        return scoring.select(self._fitted, table, dialect, newdata, inverse_link(self.link, dialect))
