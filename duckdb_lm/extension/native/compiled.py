"""DuckDB's C API for kernels. They link to it by name, since an address could not be cached."""

from typing import Any

import llvmlite.binding as llvm
from numba import types

from ...kernels.pointers import words_at
from ...kernels.simd import Pointer, inlined
from . import capi


def _external(name: str, arity: int) -> Any:
    """It takes machine words, the last of them a slot for an error, and returns an error code."""
    llvm.add_symbol(f"duckdb_lm_{name}", capi.address_of(capi.functions()[name]))
    return types.ExternalFunction(f"duckdb_lm_{name}", types.int32(*[types.int64] * (arity + 1)))


get_thread_state = _external("scalar_function_exec_get_init_data", 2)
get_row_count = _external("scalar_function_exec_get_row_count", 2)
get_argument = _external("scalar_function_exec_get_arg", 3)
get_result = _external("scalar_function_exec_get_result", 2)
get_child = _external("vector_get_child", 3)
get_data = _external("vector_get_data_mutable", 2)
get_validity = _external("vector_flat_get_validity_mutable", 2)
get_view = _external("vector_get_view", 2)
flatten = _external("vector_flatten", 1)
set_size = _external("vector_set_size", 2)

DATA, VALIDITY, SELECTION = range(3)  # the words of a view


@inlined
def flat_view(vector: int, answer: int, error: int) -> Pointer:
    """A vector's DATA and VALIDITY, with a value for each row. DATA is 0 if that fails."""
    if flatten(vector, error) or get_view(vector, answer, error):
        words_at(answer)[DATA] = 0
    return words_at(answer)


@inlined
def is_valid(validity: int, row: int) -> bool:
    return bool(validity == 0 or words_at(validity)[row >> 6] >> (row & 63) & 1)
