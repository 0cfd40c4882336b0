"""What the `data`, `newdata` and `models` arguments name: a table, a file, or a query."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from ..errors import LmError, shorten
from ..formula.sqltext import Lexeme, lexemes, parse_tree, subtrees
from ..formula.tokens import lower_ascii
from .quoting import identifier, literal
from .schema import NO_COLUMNS, Asking, Question, Schema

_PART = r'"(?:[^"]|"")+"|[^."]+'
_QUERY = re.compile(r"\(|(?:select|from|with|values|table|pivot|unpivot|summarize)(?:[\s(*'\"]|/\*|--)", re.IGNORECASE)
_FILE = re.compile(
    r".*\.(parquet|csv|tsv|txt|json|jsonl|ndjson|xlsx)(\.gz|\.zst)?(\?.*)?|.*[/\\*].*", re.IGNORECASE | re.DOTALL
)
_CSV = re.compile(r".*\.(csv|tsv|txt)(\.gz|\.zst)?(\?.*)?", re.IGNORECASE | re.DOTALL)
_WITH_FILE = re.compile(r".*\.(parquet|json|jsonl|ndjson)(\.gz|\.zst)?", re.IGNORECASE | re.DOTALL)
FILE = "_lm_file"  # the column that names each row's file


@dataclass(frozen=True)
class Source:
    sql: str  # what follows FROM
    is_external: bool = False  # a file or a frame, which can be read again, but which no transaction holds still
    csv_path: str | None = None  # if the argument is the path of CSV files
    path: str | None = None  # if it is that of any files
    with_file: str | None = None  # then the same rows, with the column FILE
    census: str | None = None  # a query to run once, whose answer shows any row of totals
    schema: Schema = NO_COLUMNS  # once it is opened

    @property
    def reads_csv(self) -> bool:
        return self.csv_path is not None


NO_ROWS = Source("")


@dataclass(frozen=True)
class Mentions:
    """What some SQL names, in lower case."""

    tables: tuple[tuple[str, ...], ...]  # each time that one is read, with any catalog and schema before it
    functions: frozenset[str]
    has_ctes: bool


@lru_cache(maxsize=64)
def mentions(source: str, expressions: tuple[str, ...] = ()) -> Mentions | None:
    """Of a source and expressions over it. None if DuckDB cannot write out their parse tree."""
    tree = parse_tree(f"(SELECT {', '.join(expressions) or 0} FROM {source})")
    if tree is None:
        return None
    nodes = list(subtrees(tree))
    paths = (node["qualified_name"]["path"] for node in nodes if node.get("type") == "BASE_TABLE")
    return Mentions(
        tuple(tuple(map(lower_ascii, path)) for path in paths),
        frozenset(lower_ascii(node["function_name"]) for node in nodes if "function_name" in node),
        any(node["cte_map"]["map"] for node in nodes if "cte_map" in node),
    )


def is_glob(path: str) -> bool:
    return any(symbol in path for symbol in "*?[")


def is_hidden(path: str) -> Asking[bool]:
    """Whether a CTE, table or view has the path as its name."""
    # A file has both of these virtual columns. Past anything else, a name binds to the outer list.
    questions = tuple(f"typeof((SELECT {name} FROM {literal(path)}))" for name in ("file_index", "filename"))
    sql_types = yield Question("(SELECT [0] AS file_index, [0] AS filename)", questions)
    return "INTEGER[]" in sql_types


def _starts_as_query(text: str, found: list[Lexeme]) -> bool:
    return bool(found) and _QUERY.match(text, found[0].start) is not None


def _is_call(text: str, found: list[Lexeme], looks_like_path: bool) -> bool:
    """As `range(3)` is. A bracket at the very end counts even in an open quote, which is then reported."""
    if len(found) < 3 or found[0].kind != "name" or found[1].text != "(":
        return False
    return text.rstrip().endswith(")") or (found[-1].text == ")" and not looks_like_path)


def read_source(text: object, argument: str) -> Source:
    if text is None:
        raise LmError(f"{argument} is missing. Give the name of a table, a file's path or the text of a query.")
    if not isinstance(text, str) or not text.strip():
        raise LmError(
            f"{argument} must be the name of a table, a file's path or the text of a query, not {shorten(text)}."
        )
    is_name = re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART})){{0,2}}", text) is not None
    is_file = _FILE.fullmatch(text) is not None and not (is_name and '"' in text)
    looks_like_path = is_file and re.search(r"\.\w+$", text) and not re.search(r"(?i)\bfrom\s", text)
    found = lexemes(text)
    is_query = _starts_as_query(text, found)
    if (is_query and not looks_like_path) or _is_call(text, found, bool(looks_like_path)):
        query = _one_query(text, argument)
        return Source(f"({query}\n)" if is_query else f"(FROM {query}\n)")
    if not is_file and re.search(r"(?i)\swhere\s.*[<>=]", text) and not text.startswith('"'):
        raise LmError(f"{argument} is neither a name nor a query. Begin a query with FROM: {shorten('FROM ' + text)}")
    if is_file:
        csv_path = text if _CSV.fullmatch(text) else None
        with_file = f"(SELECT *, filename AS {FILE} FROM {literal(text)})" if _WITH_FILE.fullmatch(text) else None
        return Source(literal(text), not text.startswith("/dev/"), csv_path, text, with_file)
    parts = re.findall(_PART, text) if is_name else [text]
    return Source(".".join(part if is_name and part[0] == '"' else identifier(part) for part in parts))


def _one_query(text: str, argument: str) -> str:
    """The query goes inside brackets, so it must not close them."""
    *found, last = lexemes(f"{text}\n)") or [Lexeme("symbol", "", 0)]
    is_closed = last.start == len(text) + 1  # or else an open quote or comment took the bracket
    while found and found[-1].text == ";":
        found.pop()
    words = [each.text for each in found]
    depths = list(accumulate({"(": 1, ")": -1}.get(word, 0) for word in words))
    if is_closed and words and ";" not in words and min(depths) >= 0 and depths[-1] == 0:
        return text[: found[-1].end]  # less any last semicolon and comment
    raise LmError(f"{argument} must be a single query with balanced brackets and quotes, not: {shorten(text)}")
