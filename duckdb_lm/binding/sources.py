"""What the `data`, `newdata` and `models` arguments name: a table, a file, or a query."""

import re
from dataclasses import dataclass
from itertools import accumulate, pairwise

import duckdb

from ..errors import LmError, shorten
from .quoting import identifier, literal

_PART = r'"(?:[^"]|"")+"|[^."]+'
_QUERY = re.compile(r"\(|(?:select|from|with|values|table|pivot|unpivot|summarize)(?:[\s(*'\"]|/\*|--)", re.IGNORECASE)
_CALL = re.compile(r"\s*\w+\s*\(.*\)\s*", re.DOTALL)
_FILE = re.compile(
    r".*\.(parquet|csv|tsv|txt|json|jsonl|ndjson|xlsx)(\.gz|\.zst)?(\?.*)?|.*[/\\*].*", re.IGNORECASE | re.DOTALL
)
_CSV = re.compile(r".*\.(csv|tsv|txt)(\.gz|\.zst)?(\?.*)?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Source:
    sql: str  # what follows FROM
    is_steady: bool = False  # whether it is known to give the same rows each time, as a data frame does
    csv_path: str | None = None  # if the argument is the path of CSV files

    @property
    def reads_csv(self) -> bool:
        return self.csv_path is not None


def _tokens(sql: str) -> list[tuple[int, str]]:
    """Where each of DuckDB's tokens starts, and its text. Comments are left out."""
    encoded = sql.encode()  # DuckDB counts bytes
    found = [*duckdb.tokenize(sql), (len(encoded), None)]
    tokens = []
    position = len(encoded[: found[0][0]].decode())
    for (start, kind), (end, _) in pairwise(found):
        text = encoded[start:end].decode()
        if kind != duckdb.token_type.comment:
            tokens.append((position, text.rstrip()))
        position += len(text)
    return tokens


def lexemes(sql: str) -> list[str]:
    """The words, quoted texts and symbols of some SQL, without its comments."""
    return [text for _, text in _tokens(sql)]


def _starts_as_query(text: str) -> bool:
    tokens = _tokens(text)
    return bool(tokens) and _QUERY.match(text, tokens[0][0]) is not None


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
    if (_starts_as_query(text) and not looks_like_path) or _CALL.fullmatch(text):
        query = _one_query(text, argument)
        return Source(f"({query}\n)" if _starts_as_query(text) else f"(FROM {query}\n)")
    if not is_file and re.search(r"(?i)\swhere\s.*[<>=]", text) and not text.startswith('"'):
        raise LmError(f"{argument} is neither a name nor a query. Begin a query with FROM: {shorten('FROM ' + text)}")
    if is_file:
        return Source(literal(text), not text.startswith("/dev/"), csv_path=text if _CSV.fullmatch(text) else None)
    parts = re.findall(_PART, text) if is_name else [text]
    return Source(".".join(part if is_name and part[0] == '"' else identifier(part) for part in parts))


def _one_query(text: str, argument: str) -> str:
    """The query goes inside brackets, so it must not close them."""
    *tokens, last = _tokens(f"{text}\n)") or [(0, "")]
    is_closed = last == (len(text) + 1, ")")  # or else an open quote or comment took the bracket
    while tokens and tokens[-1][1] == ";":
        tokens.pop()
    words = [word for _, word in tokens]
    depths = list(accumulate({"(": 1, ")": -1}.get(word, 0) for word in words))
    if is_closed and words and ";" not in words and min(depths) >= 0 and depths[-1] == 0:
        start, word = tokens[-1]
        return text[: start + len(word)]  # less any last semicolon and comment
    raise LmError(f"{argument} must be a single query with balanced brackets and quotes, not: {shorten(text)}")
