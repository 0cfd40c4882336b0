"""The SQL that drives a job. For `lm('y ~ x', 'sales', group_by := 'store')`, planned with the handle 16, it is:

    WITH RECURSIVE
    -- DuckDB may copy a plan, or run it again in a recursive CTE. So each run claims a job of its own.
    _lm_stage_0(_lm_handle) AS MATERIALIZED (SELECT _lm_claim(16)),
    _lm_steps_0(h, i) AS (
        -- The pass. Every thread feeds the job, and then it is told how many rows that was.
        SELECT _lm_handle, _lm_next(_lm_handle, _lm_fed)
        FROM (SELECT count(_lm_feed(_lm_handle, row(store, y, x))) AS _lm_fed FROM sales, _lm_stage_0), _lm_stage_0
        UNION ALL
        -- DuckDB can be interrupted only between calls, so solving is waited for a moment at a time.
        SELECT h, _lm_next(h, NULL) FROM _lm_steps_0 WHERE i <> DONE
    )
    -- A step that is the number of a chunk becomes that chunk's rows.
    SELECT unnest(_lm_bigint(h, i, 0)) AS store, unnest(_lm(h, i), recursive := true) FROM _lm_steps_0

Each further stage takes its handle from the last step of the stage before. That orders them, and keeps the optimizer
from dropping a call whose value is not otherwise used. Handles are joined, since subqueries take longer to plan.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..binding.grid import Grid
from ..binding.quoting import identifier
from ..binding.scan import Scan
from ..calls.call import Keys, Loop, Stage
from ..calls.lookups import with_constants
from ..catalog.functions import Function
from .driver import VECTOR

STAGES = 16  # a handle is a job's number times this, plus a stage
# The steps that are neither a handle nor the number of a chunk.
WAIT = -1
SCAN = -2
DONE = -3
_PADDING = 8 * VECTOR  # rows that earn a thread in a recursive CTE of up to 16 pipelines


@dataclass(frozen=True)
class ScanQuery:
    """A scan as SQL."""

    source: str
    scan: Scan
    with_input: bool = False  # whether the source's own columns come too
    is_stored: bool = False  # in the CTE _lm_rows, so that every pass sees the same rows
    keys: Keys = ()  # the fit's, by which the scan's constants are found in the CTE _lm_learnt

    def query(self) -> str:
        """Any input columns, and the scan's columns under their aliases."""
        source = self.source
        if self.with_input and self.scan.reorders:
            source = f"(SELECT *, row_number() OVER () AS _lm_place FROM {source})"
        computed = {key.name: key.sql for key in self.scan.computed_keys}
        keys = [(computed.get(name) or identifier(name), key) for name, key in self.keys]
        if self.scan.constants:
            for columns in with_constants("_lm_learnt", keys, self.scan.constants):
                source = f"(SELECT {columns} FROM {source})"
        return f"SELECT {'*, ' if self.with_input else ''}{self.scan.select_list()} FROM {source}"

    def rows(self) -> str:
        return "_lm_rows" if self.is_stored else f"({self.query()})"

    def input_columns(self, columns: str) -> str:
        """A source that has these of the input's columns, in the rows that were stored."""
        order = " ORDER BY _lm_place ASC" if self.scan.reorders else ""
        return f"(SELECT {columns} FROM _lm_rows{order})"

    def values(self) -> tuple[str, str]:
        """The scan's columns, and what to read them from. A subquery would cost a small fit some time."""
        if self.is_stored or self.scan.reorders:
            return ", ".join(self.scan.aliases), self.rows()
        return ", ".join(self.scan.columns), self.source


@dataclass(frozen=True)
class Steps:
    """The SQL of a job's passes."""

    ctes: list[str]
    handle: str
    step: str
    source: str  # in whose rows those two are computed, once the passes are done

    def query(self, select: str) -> str:
        return f"WITH RECURSIVE {', '.join(self.ctes)} {select}" if self.ctes else select

    def last(self) -> str:
        """A query for the handle that follows the passes."""
        if self.step == "i":
            return f"SELECT max(i) FROM {self.source}"
        return f"SELECT {self.step} FROM {self.source}"


@dataclass(frozen=True)
class Driving:
    """How the passes are to be driven."""

    is_instant: bool = False  # whether one step follows each pass
    delivers: bool = False  # whether chunks follow the last
    may_be_copied: bool = False  # whether DuckDB may copy the plan, or run it several times
    threads: int = 1


def passes(first_handle: int, stages: Sequence[Stage], scanned: ScanQuery, driving: Driving) -> Steps:
    assert len(stages) < STAGES
    ctes = []
    if scanned.is_stored:
        ctes.append(f"_lm_rows AS MATERIALIZED ({scanned.query()})")
    finding_handle = None
    if scanned.scan.source.census:  # the first handle waits for it
        judged = f"(SELECT _lm_totals(({scanned.scan.source.census})) AS _lm_problem)"
        finding_handle = f"SELECT if(_lm_problem = '', _lm_claim({first_handle}), error(_lm_problem)) FROM {judged}"
    elif driving.may_be_copied:  # with no FROM, DuckDB would show no progress
        finding_handle = f"SELECT _lm_claim({first_handle}) FROM system.main.range(1)"
    for k, stage in enumerate(stages):
        handle, holder = str(first_handle), None
        if finding_handle:
            handle, holder = "_lm_handle", f"_lm_stage_{k}"
            ctes.append(f"{holder}({handle}) AS MATERIALIZED ({finding_handle})")
        columns, source = scanned.values()
        if isinstance(stage, Grid):
            columns = ", ".join(stage.scan.columns)
            source = f"(SELECT {stage.select_list()} FROM {_lookup(handle, holder)})"
        if holder:
            counted = f"{_feeding(columns, source, holder)}, {holder}"
            steps = Steps(ctes, handle, f"_lm_next({handle}, _lm_fed)", counted)
        else:
            steps = Steps(ctes, handle, f"_lm_next({handle}, count(_lm_feed({handle}, row({columns}))))", source)
        if not driving.is_instant or isinstance(stage, Loop):
            name = f"_lm_steps_{k}"
            goes_on = f"i <> {DONE}" if k + 1 == len(stages) and driving.delivers else "i < 0"
            start = f"SELECT {handle}::BIGINT AS h, {steps.step} AS i FROM {steps.source}"
            if isinstance(stage, Loop):
                ctes.append(_scanning_again(name, start, columns, source, goes_on, driving.threads))
                name = f"(FROM {name} WHERE pad = 0)"
            else:
                again = f"SELECT h, _lm_next(h, NULL) FROM {name} WHERE {goes_on}"
                ctes.append(f"{name}(h, i) AS ({start} UNION ALL {again})")
            steps = Steps(ctes, "h", "i", name)
        finding_handle = steps.last()
    return steps


def _feeding(columns: str, source: str, holder: str) -> str:
    """Gives the source's rows to the job whose handle is in `holder`, and counts them."""
    return f"(SELECT count(_lm_feed(_lm_handle, row({columns}))) AS _lm_fed FROM {source}, {holder})"


def _scanning_again(name: str, start: str, columns: str, source: str, goes_on: str, threads: int) -> str:
    """A recursive CTE that also reads the source again whenever the last step was SCAN.

    DuckDB gives an iteration threads by the size of the one before, so a SCAN step is padded with rows. After any other
    step the source is crossed with nothing, and DuckDB stops reading it at its first vector.
    """
    padded = f"SELECT h, i, unnest(range(CASE i WHEN {SCAN} THEN {_PADDING * threads} ELSE 1 END)) FROM"
    latest = f"(FROM {name} WHERE pad = 0 AND {goes_on})"
    scanned = _feeding(columns, source, f"(SELECT h AS _lm_handle FROM {name} WHERE pad = 0 AND i = {SCAN})")
    again = f"SELECT h, _lm_next(h, CASE i WHEN {SCAN} THEN _lm_fed END) AS i FROM {latest}, {scanned}"
    return f"{name}(h, i, pad) AS ({padded} ({start}) UNION ALL {padded} ({again}))"


def _lookup(handle: str, holder: str | None) -> str:
    source = f" FROM {holder}" if holder else ""
    return f"(SELECT unnest(_lm_lookup({handle}), max_depth := 2){source})"


def _renamed(function: Function, names: Sequence[str]) -> list[str]:
    return [f'_lm_result."{old}" AS {identifier(new)}' for old, new in zip(function.columns, names, strict=True)]


def model_rows(function: Function, steps: Steps, leading: Keys, names: Sequence[str]) -> str:
    """`names` are those of the computed columns."""
    asked = f"{steps.handle}, {steps.step}"
    fetched = [f"unnest(_lm_{key.comes_back_as}({asked}, {k})) AS _lm_{k}" for k, (_, key) in enumerate(leading)]
    fetched.append(f"unnest(_{function.name}({asked}), recursive := true)")
    query = f"SELECT {', '.join(fetched)} FROM {steps.source}"
    if leading or list(names) != list(function.columns):
        restored = [f"{key.restore(f'_lm_{k}')} AS {identifier(name)}" for k, (name, key) in enumerate(leading)]
        query = f"SELECT {', '.join(restored + _renamed(function, names))} FROM ({query}) AS _lm_result"
    return steps.query(query)


def input_rows(function: Function, steps: Steps, scanned: ScanQuery, kept: Sequence[str], names: Sequence[str]) -> str:
    """The `kept` select list for each row of the scan, and the computed ones."""
    call = f"_{function.name}(_lm_handle, row({', '.join(scanned.scan.aliases)}))"
    order = " ORDER BY _lm_place ASC" if scanned.scan.reorders else ""
    computed = _renamed(function, names)
    source = f"(SELECT *, {call} AS _lm_result FROM {scanned.rows()}, _lm_done){order}"
    if function.lists_rows:  # each carries the number of the input's row
        number = "_lm_place" if scanned.scan.reorders else "row_number() OVER ()"
        computed[0] = f"_lm_number AS {identifier(names[0])}"
        listed = f"SELECT *, {number} AS _lm_number, {call} AS _lm_listed FROM {scanned.rows()}, _lm_done{order}"
        source = f"(SELECT *, unnest(_lm_listed) AS _lm_result FROM ({listed}))"
    ctes = [*steps.ctes, f"_lm_done(_lm_handle) AS MATERIALIZED ({steps.last()})"]
    if scanned.scan.constants:
        ctes.append(f"_lm_learnt AS MATERIALIZED {_lookup('_lm_handle', '_lm_done')}")
    return f"WITH RECURSIVE {', '.join(ctes)} SELECT {', '.join([*kept, *computed])} FROM {source}"
