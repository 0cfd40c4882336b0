"""Carries the planner's questions to DuckDB's binder, and its answers back, while a call is bound."""

import itertools
import sys
from typing import Any

from ..engine.quoting import literal
from ..engine.schema import Asking
from ..errors import LmError
from .barenames import check_bare_names
from .interrupts import Watch
from .passes import Limits
from .planning import Caller, plan
from .sessions import Session
from .shutdown import admit

_MOST_UNANSWERED = 256  # a question is never answered if binding its source fails
_questions = itertools.count()
_unanswered: dict[int, tuple[Asking[str], Caller]] = {}
_answered: dict[int, str | BaseException] = {}


def _failing(message: str) -> str:
    return f"FROM query(error({literal(message)}))"


def _advance(planner: Asking[str], caller: Caller, answers: list[str] | None) -> str:
    """The planner's SQL, or SQL that asks its next question and then comes back for the rest.

    DuckDB binds the two sides of a UNION in order, and evaluates struct_extract's key while binding.
    So the left side tells Python the answers, and the optimizer then removes it.
    """
    try:
        with caller.session:
            question = next(planner) if answers is None else planner.send(answers)
    except StopIteration as finished:
        if not caller.text:  # there is no query for DuckDB to interrupt
            caller.watch.end()
            if caller.watch.is_interrupted:
                return _failing("Query interrupted")
        return str(finished.value)
    except LmError as error:
        caller.watch.end()
        return _failing(str(error))
    number = next(_questions)
    _unanswered[number] = planner, caller
    _unanswered.pop(number - _MOST_UNANSWERED, None)
    return (
        f"SELECT * EXCLUDE (_lm_asked) FROM (SELECT struct_extract({{'a': 0}}, _lm_answer({number}, "
        f"[{', '.join(question.expressions)}])) AS _lm_asked FROM {question.source} WHERE false "
        f"UNION ALL BY NAME FROM query(_lm_resume({number})))"
    )


def _checked_plan(function: str, given: dict[str, Any], bound: str, caller: Caller) -> Asking[str]:
    yield from check_bare_names(bound, caller.text)
    return (yield from plan(function, given, caller))


def begin(function: str, given: dict[str, Any], bound: str, context: str) -> str:
    number, query, threads, memory_limit, _, search_path, text = context.split("|", 6)
    if (session := Session.numbered(int(number))) is None:
        return _failing("The connection that duckdb_lm was registered on is gone. Keep a reference to it.")
    admit()
    watch, limits = Watch(session, sys._getframe().f_back), Limits.of_settings(int(threads), memory_limit)
    caller = Caller(session, watch, int(query), limits, bytes.fromhex(search_path).decode(), text)
    return _advance(_checked_plan(function, given, bound, caller), caller, None)


def answer(number: int, answers: list[str]) -> str:
    if asked := _unanswered.pop(number, None):
        try:
            _answered[number] = _advance(*asked, answers)
        except BaseException as failure:  # DuckDB would drop it here
            _answered[number] = failure
    return "a"


def resume(number: int) -> str:
    if isinstance(found := _answered.pop(number), BaseException):
        raise found
    return found
