"""What must hold of the numbers in a stored state. A right checksum does not show that a blob was honestly written."""

import numpy as np

from ..kernels.hashtable import Numbering
from ..kernels.simd import Array
from ..state.keys import Combinations
from ..state.spec import Spec
from ..state.state import INFINITE, N_DROPPED, N_OBS, Piece
from .envelope import damaged
from .sections import are_counts


def check_weights(spec: Spec, weights: Array) -> None:
    """Without weights they count rows. With them, they may have overflowed, which makes the model `non_finite`."""
    if (weights < 0).any() or not (spec.weights or are_counts(weights)):
        raise damaged("its counts are impossible")


def check_counts(spec: Spec, totals: Array, weights: Array, cell_counts: Array) -> None:
    check_weights(spec, weights)
    if (
        not are_counts(totals[:, [N_OBS, N_DROPPED]])
        or not are_counts(totals[:, INFINITE], len(spec.variables) + 1)
        or (totals[cell_counts == 0, N_OBS] > 0).any()
    ):
        raise damaged("its counts are impossible")


def check_triangles(spec: Spec, piece: Piece, cell_counts: Array, triangle_counts: Array) -> None:
    """Each cell's triangle must be there, or a small blob could make the state reserve any number of them."""
    if spec.slope_factors:
        keys = Combinations(1 + len(spec.slope_factors))
        key = keys.add([piece.cells[:, 0], *(Numbering().add(piece.levels[f].identity) for f in spec.slope_factors)])
        is_whole = (np.bincount(key[piece.triangle_cells], minlength=keys.size(0)) == 1).all()
    else:
        is_whole = (triangle_counts == (cell_counts > 0)).all()
    if not is_whole:
        raise damaged("its triangles do not match its cells")
