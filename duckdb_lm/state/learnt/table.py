"""Every transform that a formula may call. A new one is a file in this folder and an entry here."""

from collections.abc import Sequence
from typing import Any

from ...formula.transform import Transform
from .polynomials import Poly, Scale
from .splines import BSpline, NaturalSpline

TRANSFORMS: dict[str, type[Transform]] = {
    Poly.function: Poly,
    Scale.function: Scale,
    BSpline.function: BSpline,
    NaturalSpline.function: NaturalSpline,
}


def restored(stored: Sequence[Any]) -> Transform | None:
    """The transform whose `store` gave this, if there is one."""
    return next(filter(None, (each.restore(stored) for each in TRANSFORMS.values())), None)
