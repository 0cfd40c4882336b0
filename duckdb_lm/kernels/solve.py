"""Kernels that read stacks of square triangles `[group, row, column]`: rank, inverse and solution."""

import math

import numpy as np

from ..cancel import slices
from .qr import PANEL, STRIDE, insert, length, packed_size, row_of
from .simd import (
    WIDTH,
    Array,
    Pointer,
    add,
    at,
    for_kernel,
    inlined,
    kernel,
    load,
    load_part,
    plus,
    routine,
    splat,
    start,
    store,
    store_part,
    tiles,
    times_plus,
    total,
)
from .update import Workspace, insert_rows


@routine("pdpi")
def accumulate(target: Pointer, factor: float, source: Pointer, count: int) -> None:
    for k in range(0, count, WIDTH):
        value = plus(load_part(at(target, k), 0, count - k), factor, load_part(at(source, k), 0, count - k))
        store_part(at(target, k), value, (0, count - k))


@routine("ppi")
def _dot(a: Pointer, b: Pointer, count: int) -> float:
    even = odd = splat(0.0)
    whole = count & -WIDTH
    for k in range(0, whole, WIDTH):
        even, odd = odd, times_plus(load(at(a, k)), load(at(b, k)), even)
    even = times_plus(load_part(at(a, whole), 0, count - whole), load_part(at(b, whole), 0, count - whole), even)
    return total(add(even, odd))


@inlined
def unpack(packed: Pointer, m: int, square: Pointer) -> None:
    for j in range(m):
        for k in range(j, m):
            square[j * m + k] = row_of(packed, m, j)[k]


@kernel
def _column_norms(matrices: Array, norms: Array) -> None:
    groups, rows, columns = matrices.shape
    for g in range(groups):
        for i in range(rows):
            for j in range(columns):
                norms[g, j] += matrices[g, i, j] * matrices[g, i, j]
        for j in range(columns):
            if 1e-280 < norms[g, j] < 1e280 or math.isnan(norms[g, j]):
                norms[g, j] = math.sqrt(norms[g, j])
            else:
                norms[g, j] = 0.0
                for i in range(rows):
                    if matrices[g, i, j] != 0.0:
                        norms[g, j] = math.hypot(norms[g, j], matrices[g, i, j])


def column_norms(matrices: Array) -> Array:
    """The length of each column of each matrix, even where its square is out of range."""
    norms = np.zeros((len(matrices), matrices.shape[2]))
    _column_norms(for_kernel(matrices), norms)
    return norms


@kernel
def _unpack_all(packed: Array, squares: Array) -> None:
    for g in range(len(packed)):
        unpack(start(packed[g]), squares.shape[1], start(squares[g]))


def unpacked(packed: Array, m: int) -> Array:
    squares = np.zeros((len(packed), m, m))
    _unpack_all(packed, squares)
    return squares


@kernel
def _triangulate(matrices: Array, first: int, last: int, packed: Array, panel: Array, scratch: Array) -> None:
    groups, rows, m = matrices.shape
    for g in range(groups):
        for done in range(first, last, PANEL):
            count = min(PANEL, last - done)
            for i in range(count):
                row = at(start(matrices), (g * rows + done + i) * m)
                for base in range(0, m, WIDTH):
                    store(at(start(panel), base * PANEL + i * WIDTH), load_part(at(row, base), 0, m - base))
            insert(start(packed[g]), m, start(panel), STRIDE, count, start(scratch))


def triangulate(matrices: Array) -> Array:
    """The triangle R of each matrix."""
    groups, rows, m = matrices.shape
    matrices = for_kernel(matrices)
    packed = np.zeros((groups, packed_size(m)))
    spare = Workspace(m)
    for first, last in slices(rows, 2 * packed.size, PANEL):
        _triangulate(matrices, first, last, packed, spare.panel, spare.scratch)
    return unpacked(packed, m)


def stacked_triangles(rows: Array, owner: Array, groups: int) -> Array:
    """The triangle of each group's rows, however many each has."""
    count, m = rows.shape
    padded = np.zeros((count, tiles(m), WIDTH))
    padded.reshape(count, -1)[:, :m] = rows
    packed = np.zeros((groups, packed_size(m)))
    insert_rows(for_kernel(padded.transpose(1, 0, 2)), owner.astype(np.int32), m, packed, Workspace(m))
    return unpacked(packed, m)


@inlined
def _drop(r: Pointer, size: int, j: int) -> None:
    """Takes column j out of the regression, by rotating its row into the rows below."""
    row = at(r, j * size)
    row[j] = 0.0
    for k in range(j + 1, size):
        if row[k] != 0.0:
            below = at(r, k * size)
            diagonal = length(below[k], row[k])
            cosine = below[k] / diagonal
            sine = row[k] / diagonal
            for i in range(k + 1, size):
                below[i], row[i] = cosine * below[i] + sine * row[i], cosine * row[i] - sine * below[i]
            below[k] = diagonal
            row[k] = 0.0


@kernel
def _solve(
    triangles: Array, norms: Array, sizes: Array, arithmetic: Array, error: float, rounding: Array, is_power: Array,
    caps: Array, limits: Array, aliased: Array, vectors: Array, first: int, last: int,
) -> None:  # fmt: skip
    """Finds the aliased columns of [X y] in order, inverts the rest, and solves for y.

    Column j, regressed on the kept columns with coefficients c, is aliased if its residual is within
    noise[j] + sum |c| noise, or within limits[j] as given. `limits` receives the threshold used.
    A column's noise is `arithmetic` and `error` times its norm, plus its type's rounding times its size.
    rounding[0] has that of each type, and rounding[1], for testing the columns that `is_power` marks, reads FLOAT as
    DOUBLE.
    Only the arithmetic's part can take a threshold above caps[j].

    vectors[j] becomes column j of the inverse, or for an aliased column the combination that X
    sends to zero. The last vector becomes the coefficients.

    Each vector comes from its own back substitution. Summing earlier ones would square the condition
    number in X times the inverse, and leave no digits in the leverages of `t * x * f` on timestamps.

    Take 100 rows of doubles, where noise is 1.1e-14 of a length, and columns a and b of length 1000. Their
    difference, of length 1, has c = (1, -1). It is aliased if its residual is within (1 + 1000 + 1000) * 1.1e-14
    = 2.2e-11, since it carries the rounding of a and b, which is far more than its own length suggests.
    """
    groups, size, _ = triangles.shape
    p = size - 1
    for g in range(groups):
        r = at(start(triangles), g * size * size)
        v = at(start(vectors), g * size * p)
        for j in range(first, last):
            vector = at(v, j * p)
            scale = norms[g, j] if norms[g, j] > 0.0 else 1.0  # keeps c in range when scales differ by 1e300
            for k in range(j - 1, -1, -1):
                if not aliased[g, k]:
                    row = at(r, k * size)
                    near = min(j, k + 1 + WIDTH)
                    rest = row[j] / scale
                    if near < j:
                        rest += _dot(at(row, near), at(vector, near), j - near)
                    for i in range(near - 1, k, -1):  # these were only just stored, and a vector load would stall
                        rest += row[i] * vector[i]
                    vector[k] = -rest * v[k * p + k]
            relative = rounding[1 if is_power[j] else 0]
            inherited_norm = 0.0
            inherited_rounding = 0.0
            for k in range(j):
                inherited_norm += abs(vector[k]) * norms[g, k]
                inherited_rounding += abs(vector[k]) * (relative[k] * sizes[g, k])
            computed = arithmetic[g] * norms[g, j] + arithmetic[g] * inherited_norm * scale
            rounded = relative[j] * sizes[g, j] + inherited_rounding * scale
            rounded += error * norms[g, j] + error * inherited_norm * scale
            limits[g, j] = max(computed, min(caps[g, j], max(limits[g, j], computed + rounded)))
            aliased[g, j] = not r[j * size + j] > limits[g, j]
            if aliased[g, j]:
                _drop(r, size, j)
            vector[j] = 1.0 if aliased[g, j] else 1.0 / r[j * size + j]
            scale = scale if aliased[g, j] else scale / r[j * size + j]
            for k in range(j):
                vector[k] *= scale
        beta = at(v, p * p)
        for j in range(p - 1 if last == p else -1, -1, -1):
            if not aliased[g, j]:
                rest = r[j * size + p]
                for k in range(j + 1, p):
                    rest -= r[j * size + k] * beta[k]
                beta[j] = rest / r[j * size + j]


def solve(
    triangles: Array, norms: Array, sizes: Array, arithmetic: Array, error: float, rounding: Array, is_power: Array,
    caps: Array, limits: Array, aliased: Array, vectors: Array,
) -> None:  # fmt: skip
    """`_solve`, some columns at a time. It waits on memory, so a multiply-add counts several times."""
    for first, last in slices(triangles.shape[1] - 1, 8 * triangles.size):
        _solve(
            triangles, norms, sizes, arithmetic, error, rounding, is_power, caps, limits, aliased, vectors, first, last
        )


@kernel
def unshift(vectors: Array, aliased: Array, shift: Array, spanning: Array, shifted: Array, amount: Array) -> None:
    """Turns coefficients of shifted columns into those of the plain columns, with zeros at aliased ones.

    Plain column shifted[k] is the shifted one plus shift * amount[k] * column spanning[k]. The vectors
    of aliased columns are used to clear those entries from the others, and end as zero.
    """
    groups, size, p = vectors.shape
    for g in range(groups):
        for b in range(size):
            for k in range(len(amount)):
                if shifted[k] < p:
                    vectors[g, b, spanning[k]] -= amount[k] * shift[g, shifted[k]] * vectors[g, b, shifted[k]]
        for j in range(p - 1, -1, -1):
            if aliased[g, j]:
                for b in range(size):
                    if b != j and vectors[g, b, j] != 0.0:
                        for k in range(j + 1):
                            vectors[g, b, k] -= vectors[g, b, j] * vectors[g, j, k]
                for k in range(p):
                    vectors[g, j, k] = 0.0
