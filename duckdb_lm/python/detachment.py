"""What a model may read and write once it is a copy, or its connection has closed.

Its results then go to DuckDB's default connection, which must not lend it tables or rights that its own lacked.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from os import PathLike, fspath

import duckdb

from ..binding.schema import NO_SOURCE
from ..binding.sources import Source, mentions, read_source
from ..errors import LmError, shorten
from ..formula.sqltext import ACCESS_SETTINGS
from ..formula.tokens import lower_ascii
from .connections import default_connection
from .data import Connection, source_of

# DuckDB does not show which file systems are disabled. Planning a search for no files tells of the local one.
_RESTRICTIONS = """SELECT
    NOT current_setting('enable_external_access') OR current_setting('lock_configuration')
        OR len(current_setting('allowed_directories')) + len(current_setting('allowed_paths')) > 0,
    system.main.json_serialize_plan('FROM system.main.glob('''')')::VARCHAR"""
_NAMES = "SELECT table_name FROM duckdb_tables() UNION SELECT view_name FROM duckdb_views() WHERE NOT internal"
_READ_BY_TEXT = {"query", "query_table"}


def is_restricted(con: Connection) -> bool:
    """The settings are the database's. A cursor leaves the connection's result and transaction alone."""
    with con.cursor() as cursor:
        [(by_settings, plan)] = cursor.execute(_RESTRICTIONS).fetchall()
    return bool(by_settings or json.loads(plan).get("error_type") == "permission")


@cache
def _sealed(process: int) -> Connection:
    """A private database with no tables and no access to files. A connection does not survive a fork."""
    return duckdb.connect(config=dict.fromkeys(ACCESS_SETTINGS, False))


@dataclass(frozen=True)
class Detachment:
    """What a model knows of the connection that it no longer has."""

    was_restricted: bool  # when it was last seen
    was_default: bool = False
    is_closed: bool = (
        False  # it may have been restricted since. A copy is its own model, and goes by what was last seen
    )

    @property
    def con(self) -> Connection:
        """Where results go."""
        return _sealed(os.getpid()) if self.was_restricted else default_connection()

    @property
    def reader(self) -> Connection:
        """Where text is read."""
        return _sealed(os.getpid()) if self.is_closed else self.con

    def open(self, text: str | PathLike[str], role: str) -> Source:
        is_sealed = self.was_restricted or self.is_closed
        if not is_sealed and not self.was_default and _may_name_a_table(fspath(text), role, self.reader):
            raise self._refusal(text, role)
        try:
            return source_of(text, self.reader, role)
        except (duckdb.CatalogException, duckdb.PermissionException, LmError):
            if not is_sealed:
                raise
            read_source(fspath(text), role)  # a mistake in the text has an error of its own
            raise self._refusal(text, role) from None

    def check_terms(self, expressions: Sequence[str]) -> None:
        """Refuses a subquery that would find its table on the stand-in connection."""
        named = mentions(NO_SOURCE, tuple(expressions))
        if named and named.tables and not self.was_default:
            raise LmError(
                f"This model's terms read the table {shorten(named.tables[0][-1])}, and it has lost its connection. "
                "Give the rows as a relation on a connection that has that table."
            )

    def _refusal(self, text: str | PathLike[str], role: str) -> LmError:
        if self.is_closed:
            cause = "This model's connection is closed, so it reads no tables or files"
        elif self.was_restricted:
            cause = "This model is a copy from a connection with restricted access, so it reads no tables or files"
        else:
            cause = "This model is a copy without its connection, and a table of that name on another is not its own"
        query = f"FROM {read_source(fspath(text), role).sql}".replace("\n", " ")
        return LmError(
            f"{cause}. Give {role} as a data frame, or as a relation on an open connection: "
            f"con.sql({shorten(query, 300)!r})."
        )


def _may_name_a_table(text: str, role: str, con: Connection) -> bool:
    """Or a view, of those that `con` has."""
    named = mentions(read_source(text, role).sql)
    if named is None or named.functions & _READ_BY_TEXT:
        return True
    if not named.tables:
        return False
    known = {lower_ascii(name) for (name,) in con.execute(_NAMES).fetchall()}
    return any(path[-1] in known for path in named.tables)
