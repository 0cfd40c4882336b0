"""SQL that refuses a CSV file whose last row adds up the rows above it.

A label alone proves nothing, since a shop may be called Total. Nor does one sum, since 1 + 2 = 3. So a number in the
last row must be its column's sum, to within the rounding of what is printed, and one of these must hold too:

- a cell of the row is a word for a total. The sum may then be rough, as when it counts values that are withheld;
- the row's other numbers are all sums as well;
- the sum is of many values, and far larger than each.

The last row is the last with a number in it. Of several files, each may end in its own totals, or the last in all.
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

_TEXT = f"CAST(COLUMNS(* EXCLUDE ({FILE}, _lm_row)) AS VARCHAR)"  # of every column in turn
_NUMBER = f"TRY_CAST(system.main.replace(system.main.trim({_TEXT}, '$€£% '), ',', '') AS DOUBLE)"


def totals_check(reader: str, plain_reader: str) -> str:
    """A query with no rows, or that fails. `reader` gives text and `FILE`, and `plain_reader` is for the advice."""
    return f"""
WITH _lm_numbered AS (SELECT *, row_number() OVER () AS _lm_row FROM {reader}),
_lm_last_rows AS (
    SELECT system.main.arg_max({FILE}, _lm_row) AS file, system.main.max(_lm_row) AS place, [UNPACK({{
        'text': system.main.arg_max_null({_TEXT}, _lm_row),
        'total': system.main.arg_max_null({_NUMBER}, _lm_row),
        'whole': system.main.sum({_NUMBER}),
        'addends': system.main.count_if({_NUMBER} <> 0) - 1,
        'has_digits': system.main.bool_or(system.main.left({_TEXT}, 1) BETWEEN '0' AND '9'),
        'sizes': system.main.max(system.main.abs({_NUMBER}), 2)
    }})] AS cells
    FROM _lm_numbered WHERE system.main.isfinite(coalesce(UNPACK({_NUMBER}))) GROUP BY ROLLUP ({FILE})),
_lm_cells AS (
    SELECT file, place, system.main.list_transform(cells, lambda cell: coalesce(cell.text, '')) AS line,
        row_number() OVER () AS scope, unnest(cells, max_depth := 2)
    FROM _lm_last_rows),
_lm_sums AS (
    SELECT *, system.main.abs(total) AS size, {_printed_unit("text")} AS unit,
        unit / 2 + least(unit * system.main.sqrt(greatest(addends, 0)), size / 100) + size * 1e-9 AS rounding,
        addends >= 2 AND system.main.abs(whole - 2 * total) <= rounding AS is_sum,
        addends >= 5 AND system.main.abs(whole - 3 * total) <= 2 * rounding AS is_sum_with_subtotals,
        addends >= {_MANY} AND size > {_FAR} * sizes[2] AND total / whole > 0.4 AS dwarfs_the_rest,
        system.main.abs(size - 2 * sizes[2]) <= unit AS is_doubled  -- as in 1, 2, 4, 8 or 5, 10, 15, 30
    FROM _lm_cells),
_lm_totals AS (
    SELECT DISTINCT file, place, line,
        system.main.bool_or(has_digits AND total IS NULL AND text <> '') AS changes_a_type
    FROM _lm_sums GROUP BY scope, file, place, line
    HAVING (
        system.main.bool_or(is_sum OR is_sum_with_subtotals OR dwarfs_the_rest) FILTER (total <> 0)
        AND system.main.bool_or(system.main.regexp_matches(text, {literal(_WORDS)}))
    ) OR (
        system.main.bool_and(is_sum) FILTER (total <> 0)
        AND system.main.count_if(total <> 0 AND addends >= 3 AND NOT is_doubled)
            >= CASE WHEN system.main.bool_or(text IS NULL) THEN 1 ELSE 2 END
    ) OR system.main.bool_or(is_sum AND dwarfs_the_rest))
SELECT 0 FROM _lm_totals
HAVING CASE WHEN system.main.count(*) > 0 THEN system.main.error({_message(plain_reader)}) ELSE false END
"""


def _printed_unit(text: str) -> str:
    """The worth of a number's last digit: 0.01 for 1.25, and 1000 for 1.25E+05."""
    decimals = rf"system.main.length(system.main.regexp_extract({text}, '\.(\d*)', 1))"
    exponent = rf"coalesce(TRY_CAST(system.main.regexp_extract({text}, '\d[eE]([-+]?\d\d?)$', 1) AS INTEGER), 0)"
    return f"system.main.pow(10, {exponent} - {decimals})"


def _message(plain_reader: str) -> str:
    """The advice goes by the row's number, since an observation may have the same label.

    No query is advised where a label stands among numbers or dates, since it would leave them as text.
    """
    line = "system.main.array_to_string(system.main.arg_min(line, place), ', ')[:80]"
    places = "system.main.string_agg(CAST(place AS VARCHAR), ', ' ORDER BY place)"
    query = literal(f", or give as data: FROM {plain_reader} QUALIFY row_number() OVER () NOT IN (")
    return f"""system.main.concat(
    'The last row of ', system.main.arg_min(file, place), ' holds the totals of the rows above it (', {line}, ')',
    CASE WHEN system.main.count(*) > 1 THEN '. So do those of other files' END,
    '. Delete each line of totals or subtotals',
    CASE WHEN system.main.count(*) <= {_MOST_LISTED} AND system.main.bool_or(changes_a_type) IS NOT TRUE
        THEN {query} || {places} || ')' END,
    e'\\nIf it is an observation, give a query as data, which is read as it is.')"""
