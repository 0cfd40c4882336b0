"""Each group's unweighted mean of a column, and its values while there are no more than two."""

from .simd import Array, inlined, kernel

# A record. TOTAL is the sum of the values less FIRST, which keeps timestamps' digits. DISTINCT stops at MANY.
COUNT, TOTAL, FIRST, SECOND, DISTINCT = range(5)
RECORD_SIZE = 5
MANY = 3


@inlined
def _note(value: float, records: Array, g: int) -> None:
    if records[g, DISTINCT] == 0:
        records[g, FIRST] = value
        records[g, DISTINCT] = 1
    elif value != records[g, FIRST]:
        if records[g, DISTINCT] == 1:
            records[g, SECOND] = value
            records[g, DISTINCT] = 2
        elif value != records[g, SECOND]:
            records[g, DISTINCT] = MANY


@inlined
def _sum_about(origin: float, x: Array, first: int) -> float:
    """In four sums, so that no addition waits for the one before."""
    a = b = c = d = 0.0
    i = first
    while i + 4 <= len(x):
        a += x[i] - origin
        b += x[i + 1] - origin
        c += x[i + 2] - origin
        d += x[i + 3] - origin
        i += 4
    for j in range(i, len(x)):
        a += x[j] - origin
    return (a + b) + (c + d)


@kernel
def add_values(x: Array, group_of: Array, is_one_group: bool, records: Array) -> None:
    """NaN is left out."""
    may_sum_at_once = is_one_group
    for i in range(len(x)):
        g = group_of[i]
        if may_sum_at_once and records[g, DISTINCT] == MANY:
            total = _sum_about(records[g, FIRST], x, i)
            if total == total:
                records[g, COUNT] += len(x) - i
                records[g, TOTAL] += total
                return
            may_sum_at_once = False
        if x[i] == x[i]:
            if records[g, DISTINCT] < MANY:
                _note(x[i], records, g)
            records[g, COUNT] += 1
            records[g, TOTAL] += x[i] - records[g, FIRST]


@kernel
def merge_records(others: Array, group_of: Array, records: Array) -> None:
    for i in range(len(others)):
        g = group_of[i]
        records[g, COUNT] += others[i, COUNT]
        if others[i, DISTINCT] > 0:
            _note(others[i, FIRST], records, g)
            records[g, TOTAL] += others[i, TOTAL] + others[i, COUNT] * (others[i, FIRST] - records[g, FIRST])
        if others[i, DISTINCT] == 2:
            _note(others[i, SECOND], records, g)
        elif others[i, DISTINCT] == MANY:
            records[g, DISTINCT] = MANY
