"""Carries the planner's questions to DuckDB's binder, and its answers back, while a call is bound."""

import itertools
from typing import Any

from ..binding.quoting import literal
from ..binding.schema import Asking
from ..calls.barenames import check_bare_names
from ..calls.call import Call
from ..errors import LmError
from .planner import plan
from .sessions import Caller
from .shutdown import admit

_MOST_UNANSWERED = 256  # a question is never answered if binding its source fails
_questions = itertools.count()
_unanswered: dict[int, Asking[str]] = {}
_answered: dict[int, str | BaseException] = {}


def failing(message: str) -> str:
    return f"FROM query(error({literal(message)}))"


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
        return failing(str(error))
    number = next(_questions)
    _unanswered[number] = planner
    _unanswered.pop(number - _MOST_UNANSWERED, None)
    return (
        f"SELECT * EXCLUDE (_lm_asked) FROM (SELECT struct_extract({{'a': 0}}, _lm_answer({number}, "
        f"[{', '.join(question.expressions)}])) AS _lm_asked FROM {question.source} WHERE false "
        f"UNION ALL BY NAME FROM query(_lm_resume({number})))"
    )


def _checked_plan(function: str, given: dict[str, Any], bound: str, context: str) -> Asking[str]:
    caller = Caller.of(context)
    yield from check_bare_names(bound, given)
    return (yield from plan(Call.of(function, given), caller))


def begin(function: str, given: dict[str, Any], bound: str, context: str) -> str:
    admit()
    return _advance(_checked_plan(function, given, bound, context), None)


def answer(number: int, answers: list[str]) -> str:
    if planner := _unanswered.pop(number, None):
        try:
            _answered[number] = _advance(planner, answers)
        except BaseException as failure:  # DuckDB would drop it here
            _answered[number] = failure
    return "a"


def resume(number: int) -> str:
    if isinstance(found := _answered.pop(number, KeyboardInterrupt()), BaseException):  # only Ctrl-C skips `answer`
        raise found
    return found
