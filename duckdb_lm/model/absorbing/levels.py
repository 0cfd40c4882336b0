"""Numbers the levels of one of several absorbed factors. A level in another group is another level."""

import numpy as np

from ...errors import shorten
from ...kernels.simd import Array
from ...state.keys import Combinations, KeyColumn, Levels
from ...state.spec import Factor


class AbsorbedFactor:
    """Of one variable, or of the combinations of some, as in `region^month`."""

    def __init__(self, variables: list[Factor]) -> None:
        self.variables = variables
        self.values = [Levels(variable.type) for variable in variables]
        self._combinations = Combinations(1 + len(variables))

    def __len__(self) -> int:
        return self._combinations.size(0)

    @property
    def nbytes(self) -> int:
        return self._combinations.numbering.nbytes + sum(each.numbering.nbytes for each in self.values)

    def add(self, columns: list[KeyColumn], group: Array, chosen: Array | slice) -> Array:
        """The levels of the chosen rows."""
        parts = [group, *(values.add(column) for values, column in zip(self.values, columns, strict=True))]
        return self._combinations.add([part[chosen] for part in parts])

    def find(self, columns: list[KeyColumn], scanned: list[Factor], group: Array) -> Array:
        """-1 for a level that the group does not have."""
        given = zip(self.values, columns, scanned, strict=True)
        parts = [values.find(column, variable.type, shorten(variable.label)) for values, column, variable in given]
        return self._combinations.find([group, *parts])

    def members(self) -> Array:
        """[level, variable]: the numbers of each level's values."""
        return self._combinations.table(0)[:, 1:]

    def owners(self) -> Array:
        """Each level's group."""
        return np.ascontiguousarray(self._combinations.table(0)[:, 0])
