"""Carries the planner's questions to DuckDB's binder, and its answers back, while a call is bound."""

import itertools
from typing import Any

from ..engine.quoting import literal
from ..engine.schema import Asking
from ..errors import LmError
from .passes import Limits
from .planning import Caller, plan
from .sessions import Session

_MOST_UNANSWERED = 256  # a question is never answered if binding its source fails
_questions = itertools.count()
_unanswered: dict[int, Asking[str]] = {}
_answered: dict[int, str] = {}


def _advance(planner: Asking[str], answers: list[str] | None) -> str:
    """The planner's SQL, or SQL that asks its next question and then comes back for the rest.

    DuckDB binds the two sides of a UNION in order, and evaluates struct_extract's key while binding.
    So the left side tells Python the answers, and the optimizer then removes it.
    """
    try:
        question = next(planner) if answers is None else planner.send(answers)
    except StopIteration as finished:
        return str(finished.value)
    except LmError as error:
        return f"FROM query(error({literal(str(error))}))"
    number = next(_questions)
    _unanswered[number] = planner
    _unanswered.pop(number - _MOST_UNANSWERED, None)
    return (
        f"SELECT * EXCLUDE (_lm_asked) FROM (SELECT struct_extract({{'a': 0}}, _lm_answer({number}, "
        f"[{', '.join(question.expressions)}])) AS _lm_asked FROM {question.source} WHERE false "
        f"UNION ALL BY NAME FROM query(_lm_resume({number})))"
    )


def begin(function: str, given: dict[str, Any], context: str) -> str:
    number, query, threads, memory_limit, _, search_path, text = context.split("|", 6)
    if (session := Session.numbered(int(number))) is None:
        return "FROM query(error('The connection that duckdb_lm was registered on is gone. Keep a reference to it.'))"
    caller = Caller(
        session, int(query), Limits.of_settings(int(threads), memory_limit), bytes.fromhex(search_path).decode(), text
    )
    return _advance(plan(function, given, caller), None)


def answer(number: int, answers: list[str]) -> str:
    if planner := _unanswered.pop(number, None):
        _answered[number] = _advance(planner, answers)
    return "a"


def resume(number: int) -> str:
    return _answered.pop(number)
