"""What all plots share in looks."""

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...errors import shorten

INK, ACCENT, GUIDE = "#1f4e79", "#c0392b", "#777777"


def plain(text: object, limit: int = 40) -> str:
    """Users' text as a label: matplotlib would read what is between dollar signs as TeX."""
    return shorten(text, limit).replace("$", r"\$")


def new_figure(title: str, size: tuple[float, float], panels: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = pyplot.figure(figsize=size, layout="constrained")
    figure.suptitle(plain(title, int(11 * size[0])), fontsize="medium")
    axes = [figure.add_subplot(-(-panels // columns), columns, i + 1) for i in range(panels)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes
