"""Copies and adds short runs of doubles, a vector at a time. Indexing would test every index for a negative one."""

from .simd import WIDTH, Array, Pointer, add, at, inlined, load_part, start, store_part


@inlined
def record_of(records: Array, index: int) -> Pointer:
    return at(start(records), index * records.shape[1])


@inlined
def tiled_row(rows: Array, i: int) -> Pointer:
    """Its tiles are `rows.shape[1] * WIDTH` apart."""
    return at(start(rows), i * WIDTH)


@inlined
def copy_record(target: Pointer, source: Pointer, size: int, stride: int) -> None:
    """`stride` is between the source's tiles: WIDTH, if it has none."""
    for base in range(0, size, WIDTH):
        store_part(at(target, base), load_part(at(source, (base >> 3) * stride), 0, size - base), (0, size - base))


@inlined
def add_record(target: Pointer, source: Pointer, size: int, stride: int) -> None:
    for base in range(0, size, WIDTH):
        more = load_part(at(source, (base >> 3) * stride), 0, size - base)
        store_part(at(target, base), add(load_part(at(target, base), 0, size - base), more), (0, size - base))
