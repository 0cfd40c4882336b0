"""What all plots share in looks."""

from typing import Any

from matplotlib import get_backend, pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...errors import shorten

INK, ACCENT, GUIDE = "#1f4e79", "#c0392b", "#777777"


def plain(text: object, limit: int = 40) -> str:
    """Users' text as a label: matplotlib would read what is between dollar signs as TeX."""
    return shorten(text, limit).replace("$", r"\$")


class _Figure(Figure):
    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """A notebook shows a cell's value, and then every figure still open. Closing this one shows it once."""
        if "inline" in get_backend():
            pyplot.close(self)
        return {}


def new_figure(title: str, size: tuple[float, float], panels: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = pyplot.figure(figsize=size, layout="constrained", FigureClass=_Figure)
    figure.suptitle(plain(title, int(11 * size[0])), fontsize="medium")
    axes = [figure.add_subplot(-(-panels // columns), columns, i + 1) for i in range(panels)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes
