"""Refuses work that would not fit in DuckDB's memory_limit, before its memory is taken."""

from ..errors import LmError

COPIES = 2  # of a state, while it grows or merges


def check_memory(needed: float, limit: float, cause: str) -> None:
    if needed > limit:
        raise LmError(
            f"The model's state needs more than DuckDB's memory_limit of {limit / 2**20:,.0f} MiB, for {cause}. "
            "Raise memory_limit, or fit fewer groups, levels or rows at a time."
        )


def check_state(size: float, limit: float, cause: str) -> None:
    check_memory(COPIES * size, limit, cause)
