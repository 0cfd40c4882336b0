"""Regresses every column on the dummies of several factors, from the sums of the columns in each level.

The largest factor, with weights D, is eliminated exactly. If N has the weights of its pairs with the other levels, and
C those of the other levels among themselves, what remains is (C - N'D⁻¹N) a = b - N'D⁻¹s. Conjugate gradients solve
that for all columns and groups at once. Where few workers move between firms they would take thousands of steps, but
then the matrix is sparse, and its factors serve as the preconditioner.

Random effects, less the solution for their own right side, are a random null vector: see `counting`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...cancel import checkpoint
from ...kernels import effects
from ...kernels.simd import WIDTH, Array
from .counting import Counting, is_entangled
from .pairs import Crossings, crossing_of

_TOLERANCE = 1e-13  # of the residual, over the column's length
_ROUNDING = 1e-11  # a residual below this that has stopped falling is rounding
_FIRST_STEPS = 30
_MOST_STEPS = 20_000
_MOST_ENTRIES = 4e7  # of the matrix, and of its factors
_RIDGE = 1e-11  # makes the singular matrix one that can be factored
_NONE = np.empty((0, WIDTH))


@dataclass(frozen=True)
class Solved:
    effects: list[Array]  # for each factor, [level, column]
    is_converged: Array  # by group
    is_entangled: Array  # by group
    null: list[Array]  # for each factor, [level, vector]: zero in groups that are not entangled, or none if all are so


def solve_effects(sums: list[Array], crossings: Crossings, counting: Counting, lengths: Array) -> Solved:
    """The first column of `sums` is the levels' weights, and the largest factor's are overwritten.

    `lengths` is [group, column].
    """
    system = _Reduced(sums, crossings, counting)
    lengths = np.where(lengths > 0, lengths, 1.0)
    # The largest factor explains the constant, so its column is free for the first null vector.
    system.right_side[:, 0] = 0.0
    if len(sums) > 2:
        random = system.random_effects(1)
        system.right_side[:, 0] = system.times(np.tile(random, WIDTH))[:, 0]
    solution, is_converged = _solve(system, system.right_side, lengths)
    entangled = np.zeros(len(lengths), bool)
    null: list[Array] = []
    if len(sums) > 2:
        first = system.all_effects(np.tile(random - solution[:, :1], WIDTH))
        entangled = is_converged & is_entangled([each[:, 0] for each in first], counting.owners, len(lengths))
        del first
    if entangled.any():  # one alone would pass a row by chance
        random = system.random_effects(WIDTH) * entangled[system.owner, None]
        others, is_found = _solve(system, system.times(random), np.tile(lengths[:, :1], WIDTH))
        null = system.all_effects(random - others)
        is_converged &= is_found
    solution[:, 0] = 0.0
    return Solved(system.all_effects(solution, of_columns=True), is_converged, entangled, null)


def _solve(system: "_Reduced", right_side: Array, lengths: Array) -> tuple[Array, Array]:
    """The solution, and which groups converged."""
    search = _Search(system, right_side, lengths)
    if not search.run(_FIRST_STEPS):
        system.prepare_for_many_steps()
        search.run(_MOST_STEPS)
    return search.solution * lengths[system.owner], np.asarray(search.is_done.all(axis=1))


class _Reduced:
    """The system for the levels of all factors but the largest, one factor after another."""

    def __init__(self, sums: list[Array], crossings: Crossings, counting: Counting) -> None:
        self._sums = sums
        self._largest = int(np.argmax([len(each) for each in sums]))
        self._others = [f for f in range(len(sums)) if f != self._largest]
        self._inverse = 1 / sums[self._largest][:, 0]
        self._weights = np.concatenate([sums[f][:, 0] for f in self._others])
        self.owner = np.concatenate([counting.owners[f] for f in self._others])
        is_free = np.concatenate([~counting.is_redundant[f, counting.owners[f]] for f in self._others])
        self.scaling = (is_free / self._weights)[:, None]  # the effects of a redundant factor stay zero
        self._bounds, self._columns, self._pairs = self._with_largest(crossings)
        self._among = self._among_others(crossings)
        self._matrix: Any = None
        self.precondition: Callable[[Array], Array] = self.scaling.__mul__
        self.right_side = np.concatenate([sums[f] for f in self._others])
        self._through(np.zeros_like(self.right_side), sums[self._largest], moved := np.zeros_like(self.right_side))
        self.right_side -= moved
        self._make_consistent(crossings)

    def _with_largest(self, crossings: Crossings) -> tuple[Array, Array, Array]:
        parts = [crossing_of(crossings, self._largest, f) for f in self._others]
        if len(parts) == 1 and parts[0].row_factor == self._largest:
            return parts[0].bounds, parts[0].columns, parts[0].weights
        from scipy.sparse import hstack

        joined = hstack([part.matrix(self._largest) for part in parts], format="csr")
        return joined.indptr.astype(np.int64), joined.indices.astype(np.int32, copy=False), joined.data

    def _among_others(self, crossings: Crossings) -> Any:
        """C, less its diagonal."""
        if len(self._others) == 1:
            return None
        from scipy.sparse import block_array

        blocks = [
            [None if f == g else crossing_of(crossings, f, g).matrix(f) for g in self._others] for f in self._others
        ]
        return block_array(blocks, format="csr")

    def _make_consistent(self, crossings: Crossings) -> None:
        """The right side sums to zero over each island, but for rounding, which no solution could explain."""
        first = 0
        for f in self._others:
            islands = crossing_of(crossings, self._largest, f).islands[f]
            own = slice(first, first + len(islands))
            excess = _sums_by(islands, self.right_side[own], 0) / np.bincount(islands, self._weights[own])[:, None]
            self.right_side[own] -= self._weights[own, None] * excess[islands]
            first = own.stop

    def _through(self, given: Array, rows: Array, out: Array) -> None:
        effects.through_rows(self._bounds, self._columns, self._pairs, self._inverse, given, rows, out)

    def times(self, given: Array) -> Array:
        if self._matrix is not None:
            return np.asarray(self._matrix @ given)
        out = self._weights[:, None] * given
        self._through(given, _NONE, out)
        return out if self._among is None else out + self._among @ given

    def prepare_for_many_steps(self) -> None:
        """Forms the matrix, and factors it, as far as that takes little memory."""
        from scipy.sparse import csr_array, diags_array
        from scipy.sparse.csgraph import reverse_cuthill_mckee
        from scipy.sparse.linalg import splu

        if self._matrix is not None:
            return
        size = len(self._weights)
        products = np.square(np.diff(self._bounds), dtype=float).sum()
        if min(products, float(size) ** 2) > _MOST_ENTRIES or products > 50 * _MOST_ENTRIES:
            return
        pairs = csr_array((self._pairs, self._columns, self._bounds), shape=(len(self._inverse), size))
        matrix = diags_array(self._weights) - pairs.T @ (diags_array(self._inverse) @ pairs)
        self._matrix = csr_array(matrix if self._among is None else matrix + self._among)
        free = diags_array((self.scaling[:, 0] > 0).astype(float))
        definite = csr_array(free @ self._matrix @ free + diags_array(_RIDGE * self._weights))
        order = reverse_cuthill_mckee(definite, symmetric_mode=True)
        ordered = definite[order][:, order]
        envelope = np.arange(size) - np.minimum.reduceat(ordered.indices, ordered.indptr[:-1])  # bounds the factors
        if envelope.sum() <= _MOST_ENTRIES / 4:
            factors = splu(definite.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

            def solved(residual: Array) -> Array:
                return np.ascontiguousarray(free @ factors.solve(free @ residual))

            # The factors magnify rounding along a null vector. Only islands are made consistent, so with more than
            # two factors that part is filtered out by the matrix.
            self.precondition = solved if self._among is None else lambda residual: solved(self.times(solved(residual)))

    def random_effects(self, count: int) -> Array:
        return np.random.default_rng(count).standard_normal((len(self.owner), count)) * (self.scaling > 0)

    def all_effects(self, solution: Array, of_columns: bool = False) -> list[Array]:
        """With those of the largest factor that best fit the columns, or else zeros."""
        found = np.split(solution, np.cumsum([len(self._sums[f]) for f in self._others])[:-1])
        largest = self._sums[self._largest] if of_columns else np.zeros((len(self._inverse), solution.shape[1]))
        self._through(solution, largest, _NONE)
        found.insert(self._largest, largest)
        return found


def _sums_by(number: Array, values: Array, count: int) -> Array:
    return np.column_stack([np.bincount(number, column, count) for column in values.T])


class _Search:
    """Preconditioned conjugate gradients, in which each column of each group has its own steps."""

    def __init__(self, system: _Reduced, right_side: Array, lengths: Array) -> None:
        self._system = system
        self.lengths = lengths
        self._residual = right_side / lengths[system.owner]
        self.solution = np.zeros_like(self._residual)
        self._least = self._size()
        self.is_done = ~(self._least > _TOLERANCE)

    def _dots(self, one: Array, other: Array) -> Array:
        if len(self.lengths) == 1:
            return np.asarray(np.einsum("ij,ij->j", one, other)[None])
        return _sums_by(self._system.owner, one * other, len(self.lengths))

    def _size(self) -> Array:
        return np.asarray(np.sqrt(self._dots(self._residual, self._system.scaling * self._residual)))

    def _each(self, values: Array) -> Array:
        """For each level, or 0 once its column is done."""
        values = np.where(self.is_done | ~np.isfinite(values), 0.0, values)
        return values if len(values) == 1 else values[self._system.owner]

    def run(self, steps: int) -> bool:
        direction = np.zeros_like(self._residual)
        energy = np.ones_like(self.lengths)
        for _ in range(steps):
            if self.is_done.all():
                break
            checkpoint()
            preconditioned = self._system.precondition(self._residual)
            before, energy = energy, self._dots(self._residual, preconditioned)
            direction = preconditioned + self._each(energy / before) * direction
            image = self._system.times(direction)
            step = self._each(energy / self._dots(direction, image))
            previous = self._residual
            self._residual = previous - step * image
            size = self._size()
            is_stuck = ~self.is_done & (self._least < _ROUNDING) & ~(size < 10 * self._least)
            self.solution += step * (1 - self._each(is_stuck.astype(float))) * direction
            self._least = np.fmin(self._least, size)
            self.is_done |= is_stuck | (size <= _TOLERANCE)
        return bool(self.is_done.all())
