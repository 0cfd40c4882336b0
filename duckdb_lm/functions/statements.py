"""The SQL that drives a job.

Each stage takes its handle from the value of the stage before. That orders them, and keeps the
optimizer from dropping a call whose value is not otherwise used.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..engine.quoting import identifier
from ..engine.scan import Scan
from ..engine.sqltypes import Key


@dataclass(frozen=True)
class Reading:
    """A source and what is read from it."""

    source: str
    scan: Scan
    with_input: bool = False  # whether the source's own columns come too
    is_stored: bool = False  # in the CTE _lm_rows, so that every pass sees the same rows

    def rows(self) -> str:
        """A query of any input columns, and the scan's columns as _lm_0, _lm_1, ..."""
        if not self.with_input:
            return f"SELECT {self.scan.select_list()} FROM {self.source}"
        source = (
            f"(SELECT *, row_number() OVER () AS _lm_place FROM {self.source})" if self.scan.reorders else self.source
        )
        return f"SELECT *, {self.scan.select_list()} FROM {source}"

    def values(self) -> tuple[str, str]:
        """The scan's columns, and what to read them from."""
        if self.is_stored or self.scan.reorders:
            return ", ".join(self.scan.aliases), "_lm_rows" if self.is_stored else f"({self.rows()})"
        return ", ".join(self.scan.columns), self.source


def passes(handle: int, count: int, reading: Reading, guard: str | None) -> tuple[list[str], str]:
    """The CTEs that run the passes, and a query whose one value, h, is the handle once they are done."""
    ctes = [f"_lm_rows AS MATERIALIZED ({reading.rows()})"] * reading.is_stored
    columns, source = reading.values()
    current = query = str(handle)
    for stage in range(count):
        if stage:
            ctes.append(f"_lm_pass_{stage} AS MATERIALIZED ({query})")
            current = f"(FROM _lm_pass_{stage})"
        skip = ""
        if guard:
            name = f"_lm_direct_{stage}"
            again = f"SELECT _lm_read({handle + stage}, NULL) FROM {name} WHERE status = 'more'"
            ctes.append(f"{name}(status) AS (SELECT _lm_read({current}, {guard}) UNION ALL {again})")
            skip = f" WHERE (SELECT bool_and(status <> 'done') FROM {name})"
        fed = f"count(*) + count(error(_lm_feed(row({current}::BIGINT, {columns}))))"
        query = f"SELECT coalesce(error(_lm_end({current}, {fed})), {handle + stage + 1}) AS h FROM {source}{skip}"
    return ctes, query


def _with(ctes: list[str], query: str) -> str:
    return f"WITH RECURSIVE {', '.join(ctes)} {query}" if ctes else query


def model_rows(
    function: str,
    handle: int,
    ctes: list[str],
    done: str,
    keys: Sequence[tuple[str, Key | None]],
    names: dict[str, str],
) -> str:
    """`keys` are the leading columns, which are text if they have no Key. `names` renames the computed ones."""
    leading = [
        f"unnest(_lm_{key.comes_back_as if key else 'text'}({handle}, i, {k})) AS _lm_{k}"
        for k, (_, key) in enumerate(keys)
    ]
    computed = f"unnest(_{function}({handle}, i), recursive := true)"
    query = f"SELECT {', '.join([*leading, computed])} FROM (SELECT unnest(range(_lm_length(h))) AS i FROM ({done}))"
    if keys or any(old != new for old, new in names.items()):
        restored = [
            f"{key.restore(f'_lm_{k}') if key else f'_lm_{k}'} AS {identifier(name)}"
            for k, (name, key) in enumerate(keys)
        ]
        renamed = [f"_lm_result.{old} AS {identifier(new)}" for old, new in names.items()]
        query = f"SELECT {', '.join(restored + renamed)} FROM ({query}) AS _lm_result"
    return _with(ctes, query)


def input_rows(
    function: str, ctes: list[str], done: str, reading: Reading, kept: Sequence[str], names: dict[str, str]
) -> str:
    """The `kept` columns of each row of the reading, and the computed ones."""
    rows = "_lm_rows" if reading.is_stored else f"({reading.rows()})"
    call = f"_{function}(row((FROM _lm_done)::BIGINT, {', '.join(reading.scan.aliases)}))"
    order = " ORDER BY _lm_place" * reading.scan.reorders
    computed = [f"_lm_result.{old} AS {identifier(new)}" for old, new in names.items()]
    source = f"(SELECT *, {call} AS _lm_result FROM {rows}){order}"
    if "row_number" in names:  # many rows for each, which carry its number
        number = "_lm_place" if reading.scan.reorders else "row_number() OVER ()"
        computed[0] = f"_lm_number AS {identifier(names['row_number'])}"
        source = f"(SELECT *, unnest(_lm_cells) AS _lm_result FROM (SELECT *, {number} AS _lm_number, {call} AS _lm_cells FROM {rows}{order}))"
    return _with(
        [*ctes, f"_lm_done AS MATERIALIZED ({done})"],
        f"SELECT {', '.join([*map(identifier, kept), *computed])} FROM {source}",
    )
