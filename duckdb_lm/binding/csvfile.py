"""Reads a CSV path as the file's clean form, or names what is wrong with it.

DuckDB's sniffer reads the whole file once, for the types. The source then reads text and casts it, so that
binding it again takes only a sample, and so that a quoted "NA" can be text while a quoted "" is missing.
Rows that are fitted are also added up, to find a last row of totals.
"""

import json
import re
from dataclasses import dataclass, replace
from itertools import pairwise

from ..errors import LmError, shorten
from ..formula.sqltext import lexemes
from .quoting import identifier, literal
from .schema import NO_SOURCE, Asking, Question, Schema, ask_schema, read_schema
from .sources import FILE, Source, is_glob, is_hidden, read_source
from .totals import census_query

_MISSING = "['', 'NA', '#N/A']"
_DIALECT = f"""comment = '', quote = '"', nullstr = {_MISSING}"""
_EVERY_ROW = "sample_size = -1"
_DELIMITER = r"[,;|\t]"
_SPACED_DELIMITERS = (", ", "; ")  # which the sniffer does not try
_MOST_TITLE_LINES = 50
_SHORT_YEAR = r"^\s*\d\d?\D"
_UNAMBIGUOUS_DATE = r"^\s*(\d{4}\D|(1[3-9]|[23]\d)\D\d\d?\D\d{4}|\d\d?\D(1[3-9]|[23]\d)\D\d{4})"
_NO_COLUMNS = (("column0", "VARCHAR"),)  # as DuckDB describes an empty file
_NO_QUERY = 2**64 - 1


@dataclass(frozen=True)
class _Sniffed:
    """A source's columns, or none and DuckDB's reason."""

    schema: Schema
    error: str = ""


@dataclass(frozen=True)
class _File:
    """A path or glob, with its delimiter if DuckDB cannot find that."""

    path: str
    delimiter: str | None = None

    @property
    def name(self) -> str:
        return shorten(self.path, 200)

    @property
    def is_glob(self) -> bool:
        return is_glob(self.path)

    @property
    def options(self) -> list[str]:
        return [f"delim = {literal(self.delimiter)}"] if self.delimiter else []


def open_source(text: object, argument: str) -> Asking[Source]:
    source = yield from resolve_source(text, argument)
    return replace(source, schema=(yield from ask_schema(source.sql, argument)))


def resolve_source(text: object, argument: str) -> Asking[Source]:
    """What an argument names. Its questions are each over one row, and read none of the user's."""
    source = read_source(text, argument)
    if source.csv_path is None:
        return source
    file = _File(source.csv_path)
    if (yield from _names_no_file(file)):
        return Source(source.sql)
    schema = yield from _columns(file)
    file, schema = yield from _without_spaces(file, schema)
    layout = yield from _layout(file, schema)
    columns, options = yield from _typed_columns(file, schema, layout)
    naming = f"filename = {literal(FILE)}"
    as_text = _reader(file, *layout, "all_varchar = true", naming)
    return replace(
        source,
        sql=f"(SELECT {columns} FROM {_reader(file, *options)})",
        with_file=f"(SELECT {columns}, {FILE} FROM {_reader(file, *options, naming)})",
        census=census_query(as_text, _advice(file, *layout)) if argument == "data" else None,
    )


def _sniff(source: str) -> Asking[_Sniffed]:
    """json_serialize_plan binds a query on the caller's connection, and returns an error instead of raising it."""
    query = f"SELECT typeof((SELECT struct_pack(*COLUMNS(*)) FROM {source}))"
    plan = f"system.main.json_serialize_plan({literal(query)}, optimize := true)::VARCHAR"
    [text] = yield Question(NO_SOURCE, (plan,))
    answer = json.loads(text)
    if answer["error"]:
        return _Sniffed(Schema(()), answer["error_message"])
    [constant] = answer["plans"][0]["expressions"]
    return _Sniffed(read_schema(constant["value"]["value"], "data"))


def _sniff_every_row(file: _File) -> Asking[_Sniffed]:
    options = ["union_by_name = true"] if file.is_glob else []
    return (yield from _sniff(_reader(file, _EVERY_ROW, *options)))


def _reader(file: _File, *options: str) -> str:
    return f"read_csv({', '.join((literal(file.path), _DIALECT, *file.options, *options))})"


def _advice(file: _File, *options: str) -> str:
    """A call for the user to write. It is read as DuckDB gives it, so it needs our options too."""
    given = ", ".join((literal(file.name), *options, *file.options, _EVERY_ROW))
    return f"read_csv({given}, comment = '', nullstr = {_MISSING})"


def _names_no_file(file: _File) -> Asking[bool]:
    """Whether a CTE, table or view has the path as its name, or no file has."""
    if (yield from _sniff(literal(file.path))).error:  # so binding the bare path would fail, unless a CTE hides it
        if (yield from _sniff(_reader(file))).error.startswith("No files found"):
            return True
        return (yield from _is_named_as_cte(file.path))
    return (yield from is_hidden(file.path))


def _is_named_as_cte(path: str) -> Asking[bool]:
    """current_query() is no constant, so its text comes back as the name of a column."""
    # While a Python relation is only being described there is no query, and current_query() would fail.
    text = f"CASE WHEN current_query_id() = {_NO_QUERY} THEN '' ELSE current_query() END"
    named = f"""query('SELECT 0 AS "_' || system.main.hex({text}) || '"')"""
    [name] = (yield from ask_schema(named, "the query")).names
    words = [each.text for each in lexemes(bytes.fromhex(name[1:]).decode().lower())]
    names = (identifier(path).lower(), literal(path).lower())
    return any(word in names and following in ("as", "(") for word, following in pairwise(words))


def _columns(file: _File) -> Asking[Schema]:
    """The columns, with the types that all of the rows allow."""
    sniffed = yield from _sniff_every_row(file)
    if sniffed.error:
        raise (yield from _unreadable(file, sniffed.error))
    schema = sniffed.schema
    if len(schema.names) == 1 and re.search(_DELIMITER, schema.names[0]):
        raise _ragged(file)
    if schema.columns == _NO_COLUMNS:
        raise LmError(f"The file {file.name} is empty.")
    if not file.is_glob and all(sql_type == "VARCHAR" for _, sql_type in schema.columns):
        rest = yield from _sniff(_reader(file, "skip = 1", "header = false"))
        if len(rest.schema.names) == 1 < len(schema.names):
            raise LmError(f"The file {file.name} has only a header, and no rows.")
    if file.is_glob:  # DuckDB then refuses a file that lacks one of the first file's columns
        first = yield from _sniff(_reader(file, _header(schema)))
        if first.error:
            raise (yield from _unreadable(file, first.error))
        if first.schema.names == ["column0"] and len(schema.names) > 1:
            raise LmError(f"The first of the files {file.name} is empty. Leave it out.")
        schema = Schema(tuple(schema.get(name) or (name, "VARCHAR") for name in first.schema.names))
    return schema


def _without_spaces(file: _File, schema: Schema) -> Asking[tuple[_File, Schema]]:
    """A space after every comma belongs to the delimiter. DuckDB would keep it, but only in columns of text."""
    if len(schema.names) == 1 or all(sql_type != "VARCHAR" for _, sql_type in schema.columns):
        return file, schema
    for delimiter in _SPACED_DELIMITERS:
        spaced = _File(file.path, delimiter)
        if (yield from _sniff(_reader(spaced))).schema.names != schema.names:  # a sample rules out most files
            continue
        whole = yield from _sniff_every_row(spaced)
        if whole.schema.names == schema.names:
            return spaced, whole.schema
    return file, schema


def _has_header(schema: Schema) -> bool:
    return not all(re.fullmatch(r"column\d+", name) for name in schema.names)


def _header(schema: Schema) -> str:
    return f"header = {_has_header(schema)}"


def _unreadable(file: _File, error: str) -> Asking[LmError]:
    if not error.startswith("Error when sniffing"):
        cause = error.split("Possible")[0].strip()
        if "Expected Number of Columns" in cause:
            return LmError(f"{_ragged(file)}\n{shorten(cause, 300)}")
        if "utf-8" in cause:
            advice = _advice(file, "encoding = 'latin-1'")
            return LmError(f"{file.name} is not in UTF-8. Save it so, or name its encoding, as in {advice}.")
        return LmError(shorten(cause, 600))
    if (yield from _sniff(_reader(file, _EVERY_ROW, "strict_mode = false"))).error:
        return _ragged(file)
    return LmError(
        f"{file.name} mixes line ends (CRLF and LF), or has a stray quote. Save it with one kind of line end, "
        f"or use {_advice(file, 'strict_mode = false')}."
    )


def _ragged(file: _File) -> LmError:
    return LmError(
        f"The lines of {file.name} do not all have the same number of fields, as with "
        "a line of spaces, a total "
        "row, a second header or an unclosed quote. Mend those lines. If they lack only their last fields, use "
        f"{_advice(file, 'null_padding = true')}."
    )


def _layout(file: _File, schema: Schema) -> Asking[list[str]]:
    """The options that say where the rows start. Without them, a file after the first could lose some."""
    skip = (yield from _title_lines(file, schema)) if _has_header(schema) else 0
    if not skip or not file.is_glob:
        return [_header(schema), f"skip = {skip}"]
    options = [_header(schema), "union_by_name = true"]  # which finds each file's own header
    if (yield from _sniff(_reader(file, *options))).schema.names != schema.names:
        raise _ragged(file)
    return options


def _title_lines(file: _File, schema: Schema) -> Asking[int]:
    """The sniffer skips all that comes before the widest header. That may be a title, but not an earlier table."""
    for skip in range(_MOST_TITLE_LINES):
        found = yield from _sniff(_reader(file, f"skip = {skip}", "header = true"))
        if found.schema.names == schema.names:
            return skip
        line = yield from _sniff(_reader(file, f"skip = {skip}", "header = true", "ignore_errors = true"))
        fields = [field for name in line.schema.names for field in re.split(_DELIMITER, name)]
        if sum(schema.get(field) is not None for field in fields) > 1 and _has_header(line.schema):
            break
    raise _ragged(file)


def _typed_columns(file: _File, schema: Schema, layout: list[str]) -> Asking[tuple[str, list[str]]]:
    """A select list, and the options of the reader that it is over."""
    options = [*layout, "all_varchar = true", "allow_quoted_nulls = false"]
    as_text = _reader(file, *options)
    formatted = yield from _formatted_dates(file, schema)
    if formatted:  # only the reader knows their format
        types = ", ".join(f"{literal(name)}: {literal(sql_type)}" for name, sql_type in formatted.items())
        options.append(f"types = {{{types}}}")
    columns = []
    for name, sql_type in schema.columns:
        value = _formatted_date(file, name, sql_type, as_text) if name in formatted else _value(file, name, sql_type)
        columns.append(f"{value} AS {identifier(name)}")
    return ", ".join(columns), options


def _is_date(sql_type: str) -> bool:
    return sql_type.startswith(("DATE", "TIMESTAMP"))


def _formatted_dates(file: _File, schema: Schema) -> Asking[dict[str, str]]:
    """The types of the date columns that a cast cannot read."""
    dates = {name: sql_type for name, sql_type in schema.columns if _is_date(sql_type)}
    if not dates:
        return {}
    iso = yield from _sniff(_reader(file, _header(schema), "dateformat = 'iso'", "timestampformat = 'iso'"))
    castable = {name for name, sql_type in iso.schema.columns if _is_date(sql_type)}
    return {name: sql_type for name, sql_type in dates.items() if name not in castable}


def _value(file: _File, name: str, sql_type: str) -> str:
    text = f"CAST({identifier(name)} AS VARCHAR)"  # a column from a folder's name has a type already
    if sql_type == "VARCHAR":
        return f"CASE WHEN system.main.ltrim({text}, ' ') <> '' THEN {text} END"
    value = f"CAST(CASE WHEN {text} NOT IN {_MISSING} THEN {text} END AS {sql_type})"
    if not _is_date(sql_type):
        return value
    is_ambiguous = f"system.main.regexp_matches({text}, {literal(_SHORT_YEAR)})"
    return f"CASE WHEN {is_ambiguous} THEN {_ambiguity(file, name, sql_type, '%y')} ELSE {value} END"


def _formatted_date(file: _File, name: str, sql_type: str, as_text: str) -> str:
    """DuckDB guesses the order of day and month for each file, so each must have a date that settles it."""
    column = identifier(name)
    settles = f"system.main.regexp_matches(CAST({column} AS VARCHAR), {literal(_UNAMBIGUOUS_DATE)})"
    is_ambiguous = f"EXISTS (SELECT 1 FROM {as_text} GROUP BY file_index HAVING NOT system.main.bool_or({settles}))"
    return f"CASE WHEN {is_ambiguous} THEN {_ambiguity(file, name, sql_type, '%Y')} ELSE {column} END"


def _ambiguity(file: _File, name: str, sql_type: str, year: str) -> str:
    """SQL that fails, so that the column is refused only where it is read."""
    option = f"dateformat = '%d/%m/{year}'" if sql_type == "DATE" else f"timestampformat = '%d/%m/{year} %H:%M:%S'"
    message = (
        f"The dates in column {shorten(name)} are ambiguous: more than one order of day, month and year may fit. "
        f"Say which, as in {_advice(file, option)}."
    )
    return f"system.main.error({literal(message)})"
