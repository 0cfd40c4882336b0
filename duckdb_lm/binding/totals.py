"""SQL that refuses a CSV file whose last row adds up the rows above it.

A label alone proves nothing, since a shop may be called Total. Nor does one sum, since 1 + 2 = 3. So a number in the
last row must be its column's sum, to within the rounding of what is printed, and one of these must hold too:

- a cell of the row is a word for a total. The sum may then be rough, as when it counts values that are withheld;
- a second number is a sum as well, and so are at least half of them. With a blank label, all must be, and one will do;
- the sum is of many values, and far larger than each.

The last row is the last with a number in it. A row with the word and an exact sum may also stand a few above it. Of
several files, each may end in its own totals, or the last in all.
"""

from .quoting import literal
from .sources import FILE

_WORDS = (
    r"(?i)(^|\PL)((sub|grand)?tota(l|ls|le|les|li|al|lt|ux)|sums?|summ[ae]|s[ou]ma|somme|(ins)?gesamt\pL*|overall|"
    r"razem|celkem|toplam|jumlah|yhteensä|összesen|итого|всего|σύνολο)(\PL|$)|[合总總][计計]|합계|총계|المجموع"
)
_MANY = 6  # values in a sum
_FAR = 2.5  # times the largest of them
_MOST_LISTED = 30  # rows that the advice leaves out by number

_TAIL = 4  # rows, since averages or a dated note may follow the totals

_TEXT = f"CAST(COLUMNS(* EXCLUDE ({FILE}, _lm_row)) AS VARCHAR)"  # of every column in turn


def totals_check(reader: str, plain_reader: str) -> str:
    """A query with no rows, or that fails. `reader` gives text and `FILE`, and `plain_reader` is for the advice."""
    number = _number(_TEXT)
    later = f"system.main.list_transform(tail[:back - 1], lambda later: {_number('later.line[at_column]')})"
    return f"""
WITH _lm_numbered AS (SELECT *, row_number() OVER () AS _lm_row FROM {reader}),
_lm_tails AS (
    SELECT row_number() OVER () AS scope,
        system.main.arg_max({{'file': {FILE}, 'place': _lm_row, 'line': [UNPACK({_TEXT})]}}, _lm_row, {_TAIL}) AS tail,
        [UNPACK({{
            'sum': system.main.sum({number}),
            'count': system.main.count_if({number} <> 0),
            'has_digits': system.main.bool_or(system.main.left({_TEXT}, 1) BETWEEN '0' AND '9'),
            'sizes': system.main.max(system.main.abs({number}), 2)
        }})] AS columns
    FROM _lm_numbered WHERE system.main.isfinite(coalesce(UNPACK({number}))) GROUP BY ROLLUP ({FILE})),
_lm_cells AS (
    SELECT scope, back, at_column, candidate.file AS file, candidate.place AS place, candidate.line AS line,
        candidate.line[at_column] AS text, {_number("text")} AS total, own.has_digits AS has_digits, own.sizes AS sizes,
        own.sum - coalesce(system.main.list_sum({later}), 0) AS whole,
        own.count - 1 - system.main.len(system.main.list_filter({later}, lambda value: value <> 0)) AS addends
    FROM _lm_tails, unnest(tail) WITH ORDINALITY AS candidates(candidate, back),
        unnest(columns) WITH ORDINALITY AS cells(own, at_column)),
_lm_sums AS (
    SELECT *, system.main.abs(total) AS size, {_printed_unit("text")} AS unit,
        unit / 2 + least(unit * system.main.sqrt(greatest(addends, 0)), size / 100) + size * 1e-9 AS rounding,
        addends >= 2 AND system.main.abs(whole - 2 * total) <= rounding AS is_sum,
        addends >= 5 AND system.main.abs(whole - 3 * total) <= 2 * rounding AS is_sum_with_subtotals,
        addends >= {_MANY} AND size > {_FAR} * sizes[2] AND total / whole BETWEEN 0.4 AND 0.65 AS dwarfs_the_rest,
        -- A value that is twice the last, as in 1, 2, 4, 8 or 5, 10, 15, 30, is a sum by design.
        is_sum AND addends >= 3 AND system.main.abs(size - 2 * sizes[2]) > unit AS is_telling,
        system.main.regexp_matches(text, {literal(_WORDS)}) AS is_word,
        text IS NULL AND (at_column = 1 OR has_digits IS NOT TRUE) AS is_blank_label
    FROM _lm_cells),
_lm_candidates AS (
    SELECT file, place, line, back,
        system.main.bool_or(has_digits AND total IS NULL AND text <> '') AS changes_a_type,
        system.main.bool_or(is_word) AS has_word,
        system.main.bool_or(is_blank_label) AS has_blank_label,
        system.main.count_if(total <> 0) AS numbers,
        system.main.count_if(total <> 0 AND is_sum) AS sums,
        system.main.count_if(total <> 0 AND is_telling) AS telling_sums,
        system.main.bool_or(total <> 0 AND (is_sum_with_subtotals OR dwarfs_the_rest)) AS has_rough_sum,
        system.main.bool_or(is_sum AND dwarfs_the_rest) AS has_large_sum
    FROM _lm_sums GROUP BY scope, file, place, line, back),
_lm_totals AS (
    SELECT DISTINCT file, place, line, changes_a_type OR back > 1 AS needs_editing FROM _lm_candidates
    WHERE (has_word AND sums > 0) OR (back = 1 AND (
        (has_word AND has_rough_sum) OR has_large_sum
        OR (telling_sums >= 2 AND 2 * sums >= numbers) OR (has_blank_label AND telling_sums > 0 AND sums = numbers))))
SELECT 0 FROM _lm_totals
HAVING CASE WHEN system.main.count(*) > 0 THEN system.main.error({_message(plain_reader)}) ELSE false END
"""


def _number(text: str) -> str:
    return f"TRY_CAST(system.main.replace(system.main.trim({text}, '$€£% '), ',', '') AS DOUBLE)"


def _printed_unit(text: str) -> str:
    """The worth of a number's last digit: 0.01 for 1.25, and 1000 for 1.25E+05."""
    decimals = rf"system.main.length(system.main.regexp_extract({text}, '\.(\d*)', 1))"
    exponent = rf"coalesce(TRY_CAST(system.main.regexp_extract({text}, '\d[eE]([-+]?\d\d?)$', 1) AS INTEGER), 0)"
    return f"system.main.pow(10, {exponent} - {decimals})"


def _message(plain_reader: str) -> str:
    """The advice goes by the row's number, since an observation may have the same label.

    No query is advised where a label stands among numbers or dates, since it would leave them as text. Nor is one
    where other rows follow, which may be averages or observations.
    """
    line = "system.main.array_to_string(system.main.arg_min(line, place), ', ')[:80]"
    places = "system.main.string_agg(CAST(place AS VARCHAR), ', ' ORDER BY place)"
    query = literal(f", or give as data: FROM {plain_reader} QUALIFY row_number() OVER () NOT IN (")
    return f"""system.main.concat(
    'A row at the end of ', system.main.arg_min(file, place), ' holds the totals of the rows above it (', {line}, ')',
    CASE WHEN system.main.count(*) > 1 THEN '. So do those of other files' END,
    '. Delete each line of totals, subtotals or averages',
    CASE WHEN system.main.count(*) <= {_MOST_LISTED} AND system.main.bool_or(needs_editing) IS NOT TRUE
        THEN {query} || {places} || ')' END,
    e'\\nIf it is an observation, give a query as data, which is read as it is.')"""
