"""The C function that takes one of DuckDB's vectors into a state of one cell, with no copy and no Python.

Its own state is an array of words: the fields below, then the scan's column for each of the state's columns and for
each covariate, then room for their addresses, then the address of each covariate's record.
"""

from functools import cache

from numba import types

from .averages import RECORD_SIZE, add_values
from .cache import cached_cfunc
from .pointers import array_at, int32s_at, words_at
from .qr import PANEL, SCRATCH
from .simd import CFUNC_OPTIONS, WIDTH, doubles_at
from .update import add_from_columns, all_finite

COLUMNS, COVARIATES, ZEROS, MEAN, TRIANGLE, SPARE_PANEL, SPARE_SCRATCH, WORK, WORK_ROWS, FIELDS = range(10)


def _take(state: int, sources: int, count: int) -> int:
    """Changes nothing, and returns 0, if a value is not finite."""
    fields = words_at(state)
    m = fields[COLUMNS]
    read = m + fields[COVARIATES]
    first_address = state + 8 * (FIELDS + read)
    for j in range(read):
        words_at(first_address)[j] = words_at(sources)[fields[FIELDS + j]]
    if not all_finite(array_at(words_at(first_address), (m,)), count):
        return 0
    zeros = array_at(int32s_at(fields[ZEROS]), (count,))
    add_from_columns(
        array_at(words_at(first_address), (m,)),
        array_at(int32s_at(fields[ZEROS]), (0,)),
        array_at(doubles_at(fields[MEAN]), (0,)),
        zeros,
        zeros,
        array_at(doubles_at(fields[MEAN]), (1, 1 + 2 * m)),
        array_at(doubles_at(fields[TRIANGLE]), (1, m * (m + 1) // 2)),
        array_at(doubles_at(fields[SPARE_PANEL]), ((m + WIDTH - 1) // WIDTH, PANEL, WIDTH)),
        array_at(doubles_at(fields[SPARE_SCRATCH]), (SCRATCH + PANEL,)),
        array_at(doubles_at(fields[WORK]), (1, fields[WORK_ROWS], WIDTH)),
    )
    for k in range(fields[COVARIATES]):
        records = array_at(doubles_at(fields[FIELDS + 2 * read + k]), (1, RECORD_SIZE))
        add_values(array_at(doubles_at(words_at(first_address)[m + k]), (count,)), zeros, True, records)
    return 1


@cache
def shortcut_address() -> int:
    return cached_cfunc(types.int64(*[types.int64] * 3), **CFUNC_OPTIONS)(_take).address or 0
