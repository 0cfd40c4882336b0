"""Results as relations, for Python's callers."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from ..engine.quoting import identifier
from ..engine.sqltypes import Key
from ..tasks import with_own_leash
from .catalog import Function
from .options import Options
from .passes import Limits
from .relations import Connection, Relation
from .results import Result
from .shutdown import admit


def as_relation(
    con: Connection,
    chunks: list[list[pa.Array]],
    leading: Sequence[tuple[str, Callable[[str], str]]],
    names: list[str],
    kinds: list[pa.DataType],
) -> Relation:
    """Each leading column has a name, and SQL that restores its type."""
    kinds = [pa.null()] * len(leading) + kinds
    columns = list(zip(*chunks, strict=True)) or [(pa.array([], kind),) for kind in kinds]
    arrays = [pa.chunked_array(parts) for parts in columns]
    if not leading:
        return con.from_arrow(pa.table(arrays, names))
    table = pa.table(arrays, [f"_lm_{i}" for i in range(len(arrays))])
    restored = [restore(f"_lm_{i}") for i, (_, restore) in enumerate(leading)] + table.column_names[len(leading) :]
    every = [*(name for name, _ in leading), *names]
    return con.from_arrow(table).project(
        ", ".join(f"{sql} AS {identifier(name)}" for sql, name in zip(restored, every, strict=True))
    )


def result_relation(
    con: Connection,
    result: Result,
    keys: Sequence[tuple[str, Key]],
    function: Function,
    options: Options,
    limits: Limits,
) -> Relation:
    leading: list[tuple[str, Callable[[str], str]]] = [(name, key.restore) for name, key in keys]
    leading += [(label, f"CAST({{}} AS {kind})".format) for label, kind in function.labels(options)]
    names = function.names((name for name, _ in leading), options)
    admit()
    chunks = with_own_leash(lambda: [task.result() for task in result.tasks(limits.threads)])
    return as_relation(con, chunks, leading, names, function.arrow_types)
