"""One account of all the memory that a call takes, which must stay within DuckDB's memory_limit.

Whatever is large *holds* its size in the account for as long as it lives: a pass's states, a fit, the tables that apply
it to rows, a chunk of results. Like a cancel scope, the account follows the call into its tasks.
"""

import re
import weakref
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .errors import LmError

_BUFFERS = 16  # the limit over the most that one kind of buffer may take


@dataclass(frozen=True)
class Limits:
    """What DuckDB's settings allow a call to use."""

    threads: int = 1
    memory: float = float("inf")

    @staticmethod
    def of_settings(threads: int, memory_limit: str) -> "Limits":
        size = re.fullmatch(r"([\d.]+) (?:bytes?|([KMGTP])iB)", memory_limit)
        return Limits(threads, float(size[1]) * 1024 ** " KMGTP".index(size[2] or " ") if size else float("inf"))


class Account:
    """It takes no lock, since an owner may be freed in any thread at any moment."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._held: dict[int, tuple[float, weakref.ref[Any]]] = {}  # by the owner's id

    def enter(self) -> None:
        """For the rest of the current context."""
        _account.set(self)

    @property
    def free(self) -> float:
        return self.limits.memory - sum(size for size, _ in list(self._held.values()))

    def hold(self, owner: object, size: float) -> None:
        held = self._held
        key = id(owner)
        held[key] = size, held[key][1] if key in held else weakref.ref(owner, lambda _: held.pop(key, None))


_account: ContextVar[Account | None] = ContextVar("account", default=None)


def limits() -> Limits:
    """Outside a call there are none."""
    account = _account.get()
    return account.limits if account else Limits()


def free() -> float:
    account = _account.get()
    return account.free if account else float("inf")


def hold(owner: object, size: float, cause: str) -> None:
    """Until the owner is freed, or holds another size."""
    if account := _account.get():
        account.hold(owner, size)
        require(0, cause)


def require(size: float, cause: str) -> None:
    """Of memory that is about to be taken for a moment."""
    if size > free():
        raise LmError(
            f"This call needs more than DuckDB's memory_limit of {limits().memory / 2**20:,.0f} MiB, for {cause}. "
            "Raise memory_limit, or fit fewer groups, levels or rows at a time."
        )


def buffer_size(wanted: int) -> int:
    """The bytes that each thread may give to a buffer which only saves time."""
    own = limits()
    return int(min(wanted, own.memory / _BUFFERS / own.threads))
