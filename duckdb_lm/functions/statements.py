"""The SQL that drives a job.

Each stage takes its handle from the value of the stage before. That orders them, and keeps the
optimizer from dropping a call whose value is not otherwise used. DuckDB can be interrupted only
between calls, so long work is waited for in a recursive CTE, a moment at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..engine.grid import Grid
from ..engine.quoting import identifier
from ..engine.scan import Scan
from ..engine.sqltypes import Key
from .tables import with_constants


@dataclass(frozen=True)
class Reading:
    """A source and what is read from it."""

    source: str
    scan: Scan
    with_input: bool = False  # whether the source's own columns come too
    is_stored: bool = False  # in the CTE _lm_rows, so that every pass sees the same rows
    is_new: bool = False  # whether these are other rows than those fitted
    keys: Sequence[tuple[str, Key]] = ()  # the fit's, by which the scan's constants are found in the CTE _lm_learnt

    def query(self) -> str:
        """Any input columns, and the scan's columns under their aliases."""
        source = self.source
        if self.with_input and self.scan.reorders:
            source = f"(SELECT *, row_number() OVER () AS _lm_place FROM {source})"
        for columns in with_constants("_lm_learnt", self.keys, self.scan.constants) if self.scan.constants else ():
            source = f"(SELECT {columns} FROM {source})"
        return f"SELECT {'*, ' * self.with_input}{self.scan.select_list()} FROM {source}"

    def rows(self) -> str:
        return "_lm_rows" if self.is_stored else f"({self.query()})"

    def values(self) -> tuple[str, str]:
        """The scan's columns, and what to read them from. A subquery would cost a small fit some time."""
        if self.is_stored or self.scan.reorders:
            return ", ".join(self.scan.aliases), self.rows()
        return ", ".join(self.scan.columns), self.source


@dataclass(frozen=True)
class Fitted:
    ctes: list[str]
    done: str  # a source whose rows come once the passes are done: the handle h, and the number i of a chunk


def _table(handle: str) -> str:
    return f"(SELECT unnest(_lm_table({handle}::BIGINT), max_depth := 2))"


def passes(
    number: int, may_be_copied: bool, count: int, reading: Reading, guard: str | None, is_brief: bool, grid: Grid | None
) -> Fitted:
    """`count` passes over the reading, and then one over any grid."""
    ctes = [f"_lm_job AS MATERIALIZED (SELECT _lm_claim({number}))"] * may_be_copied
    ctes += [f"_lm_rows AS MATERIALIZED ({reading.query()})"] * reading.is_stored
    columns, source = reading.values()
    handle = current = done = "(FROM _lm_job)" if may_be_copied else str(number)
    for stage in range(count + bool(grid)):
        if stage:
            ctes.append(f"_lm_pass_{stage} AS MATERIALIZED (SELECT max(h) FROM {done})")
            current = f"(FROM _lm_pass_{stage})"
        skip = ""
        if grid and stage == count:
            columns = ", ".join(grid.scan.columns)
            source = f"(SELECT {grid.select_list()} FROM {_table(current)})"
        elif guard:
            name = f"_lm_direct_{stage}"
            first = f"SELECT h, _lm_read(h, {guard}) FROM (SELECT {current}::BIGINT AS h)"
            again = f"SELECT h, _lm_read(h, NULL) FROM {name} WHERE status = 'more'"
            ctes.append(f"{name}(h, status) AS ({first} UNION ALL {again})")
            skip = f" WHERE (SELECT bool_and(status <> 'done') FROM {name})"
        fed = f"count(*) + count(error(_lm_feed(row({current}::BIGINT, {columns}))))"
        ended = f"coalesce(error(_lm_end({current}, {fed})), {handle} + {stage + 1})::BIGINT"
        done = f"(SELECT {ended} AS h, 0::BIGINT AS i FROM {source}{skip})"
        if not is_brief:
            name, step = f"_lm_wait_{stage}", "SELECT h, coalesce(error(_lm_wait(h)), _lm_status(h)) FROM"
            ctes.append(f"{name}(h, i) AS ({step} {done} UNION ALL {step} {name} WHERE i IS NOT NULL)")
            done = name
    return Fitted(ctes, done)


def _with(ctes: list[str], query: str) -> str:
    return f"WITH RECURSIVE {', '.join(ctes)} {query}" if ctes else query


def _renamed(names: dict[str, str]) -> list[str]:
    return [f"_lm_result.{old} AS {identifier(new)}" for old, new in names.items()]


def model_rows(function: str, fitted: Fitted, keys: Sequence[tuple[str, Key]], names: dict[str, str]) -> str:
    """`keys` are the leading columns. `names` renames the computed ones."""
    fetched, restored = [], []
    for k, (name, key) in enumerate(keys):
        fetched.append(f"unnest(_lm_{key.comes_back_as}(h, i, {k})) AS _lm_{k}")
        restored.append(f"{key.restore(f'_lm_{k}')} AS {identifier(name)}")
    fetched.append(f"unnest(_{function}(h, i), recursive := true)")
    query = f"SELECT {', '.join(fetched)} FROM {fitted.done}"
    if keys or any(old != new for old, new in names.items()):
        query = f"SELECT {', '.join(restored + _renamed(names))} FROM ({query}) AS _lm_result"
    return _with(fitted.ctes, query)


def input_rows(function: str, fitted: Fitted, reading: Reading, kept: Sequence[str], names: dict[str, str]) -> str:
    """The `kept` columns of each row of the reading, and the computed ones."""
    call = f"_{function}(row((FROM _lm_done)::BIGINT, {', '.join(reading.scan.aliases)}))"
    if reading.is_new:  # a key may not match, and the result is then NULL
        call = f"coalesce({call}, error(_lm_wait((FROM _lm_done)::BIGINT)))"
    order, computed = " ORDER BY _lm_place ASC" * reading.scan.reorders, _renamed(names)
    source = f"(SELECT *, {call} AS _lm_result FROM {reading.rows()}){order}"
    if "row_number" in names:  # many rows for each, which carry its number
        number = "_lm_place" if reading.scan.reorders else "row_number() OVER ()"
        computed[0] = f"_lm_number AS {identifier(names['row_number'])}"
        cells = f"SELECT *, {number} AS _lm_number, {call} AS _lm_cells FROM {reading.rows()}{order}"
        source = f"(SELECT *, unnest(_lm_cells) AS _lm_result FROM ({cells}))"
    query = f"SELECT {', '.join([*map(identifier, kept), *computed])} FROM {source}"
    ctes = [*fitted.ctes, f"_lm_done AS MATERIALIZED (SELECT max(h) FROM {fitted.done})"]
    if reading.scan.constants:
        ctes.append(f"_lm_learnt AS MATERIALIZED {_table('(FROM _lm_done)')}")
    return _with(ctes, query)
