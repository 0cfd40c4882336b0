"""What the `data`, `newdata` and `models` arguments name: a table, a file, or a query."""

import re
from dataclasses import dataclass
from itertools import pairwise

from ..errors import LmError, brief
from .quoting import identifier, literal

_PART = r'"(?:[^"]|"")+"|[^."]+'
_COMMENTS = r"(?:\s|--[^\n]*\n|/\*.*?\*/)*"
_QUERY = re.compile(
    rf"{_COMMENTS}(?:\(|(?:select|from|with|values|table|pivot|unpivot|summarize)[\s(*'\"]|select/\*)",
    re.IGNORECASE | re.DOTALL,
)
_CALL = re.compile(r"\s*\w+\s*\(.*\)\s*", re.DOTALL)
_FILE = re.compile(
    r".*\.(parquet|csv|tsv|txt|json|jsonl|ndjson|xlsx)(\.gz|\.zst)?(\?.*)?|.*[/\\*].*", re.IGNORECASE | re.DOTALL
)
_LEXEME = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\$(\w*)\$.*?\$\1\$|\b[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|"(?:[^"]|"")*"|\w+|\S""",
    re.DOTALL,
)


@dataclass(frozen=True)
class Source:
    sql: str  # what follows FROM
    is_query: bool = False

    @property
    def reads_csv(self) -> bool:
        return re.search(r"read_csv|\.(csv|tsv)(\.\w+)?'", self.sql, re.IGNORECASE) is not None


def lexemes(sql: str) -> list[str]:
    """The words, quoted texts and symbols of some SQL, without its comments."""
    return [match[0] for match in _LEXEME.finditer(sql) if not match[0].startswith(("--", "/*"))]


def read_source(text: object, argument: str) -> Source:
    if text is None:
        raise LmError(f"{argument} is missing. Give the name of a table, a file's path or the text of a query.")
    if not isinstance(text, str) or not text.strip():
        raise LmError(
            f"{argument} must be the name of a table, a file's path or the text of a query, not {brief(text)}."
        )
    is_name = re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART})){{0,2}}", text) is not None
    is_file = _FILE.fullmatch(text) is not None and not (is_name and '"' in text)
    looks_like_path = is_file and re.search(r"\.\w+$", text) and not re.search(r"(?i)\bfrom\s", text)
    if (_QUERY.match(text) and not looks_like_path) or _CALL.fullmatch(text):
        query = _one_query(text, argument)
        return Source(f"({query}\n)" if _QUERY.match(text) else f"(FROM {query}\n)", is_query=True)
    if not is_file and re.search(r"(?i)\swhere\s.*[<>=]", text) and not text.startswith('"'):
        raise LmError(f"{argument} is neither a name nor a query. Begin a query with FROM: {brief('FROM ' + text)}")
    if is_file:
        return Source(literal(text))
    parts = re.findall(_PART, text) if is_name else [text]
    return Source(".".join(part if is_name and part[0] == '"' else identifier(part) for part in parts))


def _one_query(text: str, argument: str) -> str:
    """The query goes inside brackets, so it must not close them."""
    words = [match for match in _LEXEME.finditer(text) if not match[0].startswith(("--", "/*", ";"))]
    text = text[: words[-1].end()]  # less any last semicolon and comment
    depth = 0
    for lexeme, following in pairwise([*lexemes(text), ""]):
        depth += {"(": 1, ")": -1}.get(lexeme, 0)
        if depth < 0 or lexeme in (";", "'", '"') or (lexeme, following) == ("/", "*"):
            break
    else:
        if depth == 0:
            return text
    raise LmError(f"{argument} must be a single query with balanced brackets and quotes, not: {brief(text)}")
