"""Whether a process keeps memory that it should have let go."""

import gc
import tracemalloc

import pyarrow as pa


def growth(fits, count):
    """The bytes that Python, NumPy and Arrow still hold after `fits(count)`, beyond those of a warm process."""

    def held_after(times):
        fits(times)
        gc.collect()
        return tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes()

    fits(12)
    tracemalloc.start()
    try:
        before = held_after(48)
        return held_after(count) - before
    finally:
        tracemalloc.stop()
