"""Who is calling: a *session* is a database with the native feed, or one connection with the Python feed."""

import threading
import weakref
from collections import OrderedDict
from dataclasses import dataclass
from typing import ClassVar, Protocol

from ..errors import LmError
from ..memory import Limits
from .lasting import lasting

_MOST_REPORTED = 1024  # connections whose last feeds are remembered


class Held(Protocol):
    """A job, as its session sees it."""

    @property
    def caller(self) -> "Caller": ...

    def hold(self) -> None: ...

    def release(self) -> None: ...

    def interrupt(self) -> None: ...


class Session:
    """Native functions are told when their query ends, so their session has nothing to do."""

    feed = "native"
    reason = "the database was opened after duckdb_lm was imported"
    by_name: ClassVar["weakref.WeakValueDictionary[str, Session]"] = lasting("sessions", weakref.WeakValueDictionary())

    def adopt(self, job: Held) -> None:
        """The job has been planned."""

    def begin(self, query: int) -> None:
        """A job of this query starts to run."""

    def interrupt(self) -> None:
        """Stops the running query."""

    def idle_seconds(self) -> float:
        """Since the last sign that the running query is alive."""
        return 0.0

    def __enter__(self) -> None:
        """Marks a call from DuckDB, which is such a sign."""

    def __exit__(self, *_: object) -> None:
        pass


_NATIVE = Session()
_reports: OrderedDict[str, tuple[int, list[dict[str, str]]]] = OrderedDict()
_reporting = threading.Lock()


@dataclass(frozen=True)
class Caller:
    """What `_lm_caller()` tells of the calling query."""

    session: Session
    connection: str  # no other in the process has the same
    query: int
    limits: Limits
    text: str  # empty if the query is only being described
    has_outer_query: bool = True  # whether the planned SQL goes inside the user's, as it does not for a Python model

    @staticmethod
    def of(context: str) -> "Caller":
        name, connection, query, threads, memory_limit, _, text = context.split("|", 6)
        session = _NATIVE if name.startswith(_NATIVE.feed) else Session.by_name.get(name)
        if session is None:
            raise LmError("The connection that duckdb_lm was registered on is gone. Keep a reference to it.")
        return Caller(session, f"{name} {connection}", int(query), Limits.of_settings(int(threads), memory_limit), text)

    def report(self, function: str) -> None:
        """Notes for `lm_last_feed()` that a call has read its rows."""
        with _reporting:
            query, reports = _reports.pop(self.connection, (self.query, []))
            report = {"function": function, "feed": self.session.feed, "reason": self.session.reason}
            _reports[self.connection] = self.query, [*(reports if query == self.query else ()), report]
            if len(_reports) > _MOST_REPORTED:
                _reports.popitem(last=False)

    def reports(self) -> list[dict[str, str]]:
        return _reports.get(self.connection, (0, []))[1]
