"""The protocol of a call such as poly() or scale(), which turns one variable into columns.

Each is a frozen dataclass of its options, in a file of `state/learnt/`, and has an entry in the table there.
What it learns is a *record* for each group: a row of `record_size` numbers, all zero for a group with no values.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from ..kernels.simd import Array
from .tokens import Span


class Tally(Protocol):
    """What a term keeps of its variable's values in one pass."""

    @property
    def nbytes(self) -> int: ...

    def add(self, x: Array, group: Array, groups: int) -> None:
        """Takes values (NaN if missing), each one's group, and the number of groups so far."""

    def merge(self, other: Any, group_of: Array, groups: int) -> None:
        """Takes in another of its kind, whose group g is group_of[g] here."""


# For each pass, yields what starts a tally, and is sent that of all the values. Returns the records.
Learning = Generator[Callable[[], Tally], Any, Array]


class Transform(ABC):
    function: ClassVar[str]  # as a formula spells it
    arguments: ClassVar[tuple[str, ...]]  # R's names for them, the variable first
    rolling_advice: ClassVar[str]  # what to write where nothing can be learnt
    is_rescaling: ClassVar[bool] = False  # whether it only changes the units, and so may be a response

    @classmethod
    @abstractmethod
    def read(cls, call: Span) -> tuple[Span, "Transform"]:
        """The variable and the options, from the call in a formula."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns."""

    @property
    @abstractmethod
    def is_learnt(self) -> bool:
        """False if the options leave nothing to learn. Its records are then None."""

    @property
    @abstractmethod
    def record_size(self) -> int: ...

    @property
    def passes(self) -> int | None:
        """How many times `learn` yields, or None if that depends on the values."""
        return 1

    @abstractmethod
    def learn(self) -> Learning: ...

    def problem(self, records: Array) -> str | None:
        """Why a model without groups cannot use its one record. It follows the term's label in an error."""
        return None

    @abstractmethod
    def apply(self, x: Array, records: Array | None) -> list[Array]:
        """The columns. There is one record, or one for each value."""

    @abstractmethod
    def sql(self, x: str, record: Array | None) -> list[str]:
        """The columns for one record, as portable arithmetic and CASE over the SQL of a double."""

    def names(self) -> list[str]:
        """What follows the term's label in each column's name."""
        return [str(k + 1) for k in range(self.width)] if self.width > 1 else [""]

    @abstractmethod
    def store(self) -> list[Any]:
        """The options as JSON values, after a name that no other transform uses."""

    @classmethod
    @abstractmethod
    def restore(cls, stored: Sequence[Any]) -> "Transform | None":
        """The reverse of `store`, or None if this class could not have stored that."""

    @abstractmethod
    def agree(self, ours: Array, theirs: Array) -> bool:
        """Whether two sets of records give the same columns, so that their models can be merged."""

    def repeated(self, records: Array, times: Array) -> tuple[Array, Array | float]:
        """The records of the same values seen several times over, and the factor by which that changes the columns."""
        return records, 1.0

    def original(self, first_column: Array, records: Array | None) -> Array:
        """The x that gives a value of the first column. Only the wide terms of format 1 are asked."""
        raise NotImplementedError


Transforms = Mapping[str, type[Transform]]  # by function


def double_sql(value: float) -> str:
    """With an exponent, since SQL reads other numbers as decimals."""
    text = repr(float(value))
    text += "" if "e" in text else "e0"
    return f"({text})" if text.startswith("-") else text
