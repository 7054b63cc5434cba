"""The PostgreSQL behind the stand-in: its databases, and each client's connection and transaction."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psycopg
from psycopg.pq.abc import PGresult

from . import replies
from .datatypes import DEFAULT_COLLATION, FROM_POSTGRESQL, NATIVE, Type
from .replies import Column, Failure, Reply, Row

ERROR_NUMBERS = {
    "21000": 8672, "22001": 2628, "22003": 8115, "22007": 241, "22008": 242, "22012": 8134, "22P02": 245,
    "23502": 515, "23503": 547, "23505": 2627, "23514": 547, "25006": 3906, "2BP01": 3726, "3F000": 2760,
    "40001": 3960, "40P01": 1205, "42501": 229, "42601": 102, "42701": 2705, "42703": 207, "42883": 195,
    "428C9": 544, "42P01": 208, "42P07": 2714, "55P03": 1222, "0A000": 4712,
}  # fmt: skip
# These end the transaction even with XACT_ABORT off.
ENDS_TRANSACTION = {241, 245, 1205, 3960}
SETTINGS = "-c search_path=dbo,sys -c timezone=UTC -c jit=off"
CATALOG_DOMAINS = {"bit", "nvarchar(128)"}
CATALOG = "".join(Path(__file__).with_name(name).read_text() for name in ("functions.sql", "catalog.sql"))


def literal(text: str | None) -> str:
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def quoted(name: str) -> str:
    return '"' + name.lower().replace('"', '""') + '"'


def rows_of(result: PGresult) -> list[Row]:
    cells = ([result.get_value(row, place) for place in range(result.nfields)] for row in range(result.ntuples))
    return [[None if cell is None else cell.decode() for cell in row] for row in cells]


class Cluster:
    def __init__(self, url: str, log_folder: Path) -> None:
        self.url, self.log_folder = url, log_folder
        self.lock = threading.Lock()
        self.domains: set[tuple[str, Type]] = set()
        # Names are lower case in PostgreSQL. This has them as they were first written, by database.
        self.spellings: dict[tuple[str, str], str] = {}
        self.closers: dict[int, Callable[[], None]] = {}
        self.prefix = str(psycopg.conninfo.conninfo_to_dict(url)["dbname"]) + "_"
        with psycopg.connect(url, autocommit=True) as first:
            first.execute(f"CREATE DATABASE {self.prefix}model")
            self.administer("model", CATALOG)
            first.execute(f"CREATE DATABASE {self.prefix}master TEMPLATE {self.prefix}model")

    def connect(self, database: str, **login: str) -> psycopg.Connection:
        address = psycopg.conninfo.make_conninfo(self.url, dbname=self.prefix + database, options=SETTINGS, **login)
        return psycopg.connect(address, autocommit=True, prepare_threshold=None)

    def administer(self, database: str, sql: str) -> None:
        """As the superuser, outside any client's transaction."""
        with self.connect(database) as connection:
            connection.execute(sql)


class BulkLoad(NamedTuple):
    table: str
    columns: str
    keeps_nulls: bool


class Connection:
    def __init__(self, cluster: Cluster, database: str, user: str, password: str, program: str) -> None:
        self.cluster, self.database = cluster, database
        self.postgres = cluster.connect(database, user=user, password=password, application_name=program)
        self.id = self.postgres.info.backend_pid
        self.postgres.execute(f"SET drover.database = {literal(database)}")
        self.reply, self.is_interrupted, self.row_count = Reply(), False, 0
        self.depth, self.descriptor, self.isolation = 0, bytes(8), "READ COMMITTED"
        self.is_idle = threading.Event()
        self.is_idle.set()
        self.options: set[str] = set()
        # Statements with their parameters, by handle, which counts from 1.
        self.prepared = [("", "")]
        self.identity_table: str | None = None
        self.bulk_load: BulkLoad | None = None

    @contextmanager
    def open_until_closed(self, close_link: Callable[[], None]) -> Iterator[None]:
        self.cluster.closers[self.id] = close_link
        try:
            yield
        finally:
            del self.cluster.closers[self.id]
            self.postgres.close()

    def log(self, batch: str) -> None:
        with open(self.cluster.log_folder / self.database, "a", encoding="utf-8") as file:
            file.write(" ".join(batch.split()) + "\n")

    def interrupt(self) -> None:
        """A cancel that overtakes its statement does nothing, so it is repeated."""
        self.is_interrupted = True
        while not self.is_idle.wait(0.05):
            with suppress(psycopg.Error):
                self.postgres.cancel_safe()

    def _execute_interruptibly(self, sql: str) -> PGresult:
        self.is_idle.clear()
        try:
            if self.is_interrupted:
                raise Failure(3980, "The request was cancelled.")
            return self._execute(sql)
        finally:
            self.is_idle.set()

    def _execute(self, sql: str) -> PGresult:
        try:
            result = self.postgres.execute(sql).set_result(-1).pgresult
        except psycopg.Error as error:
            if self.postgres.closed:
                raise EOFError from error
            number = ERROR_NUMBERS.get(error.sqlstate or "", 50000)
            if error.diag.datatype_name:
                number = 2628 if error.diag.constraint_name == "too_long" else 8115
            print(f"{error}\nin: {sql[:2000]}", flush=True)
            raise Failure(number, error.diag.message_primary or str(error)) from error
        assert result
        return result

    def run(self, sql: str) -> PGresult:
        """In a transaction, a statement that fails undoes only itself."""
        if not self.depth:
            return self._execute_interruptibly(sql)
        self._execute("SAVEPOINT statement")
        try:
            result = self._execute_interruptibly(sql)
        except Failure as failure:
            if "XACT_ABORT" in self.options or failure.number in ENDS_TRANSACTION:
                self.end(replies.ROLLBACK)
            else:
                self._execute("ROLLBACK TO statement; RELEASE statement")
            raise
        self._execute("RELEASE statement")
        return result

    def value(self, query: str) -> str | None:
        return rows_of(self.run(query))[0][0]

    def begin(self) -> None:
        if not self.depth:
            self._execute(f"BEGIN ISOLATION LEVEL {self.isolation}")
            self.descriptor = os.urandom(8)
            self.reply.change(replies.BEGIN, self.descriptor, b"")
        self.depth += 1

    def end(self, how: int) -> None:
        if not self.depth:
            raise Failure(
                3902 if how == replies.COMMIT else 3903, "The request has no corresponding BEGIN TRANSACTION."
            )
        self.depth = self.depth - 1 if how == replies.COMMIT else 0
        if not self.depth:
            self.reply.change(how, b"", self.descriptor)
            self._execute("COMMIT" if how == replies.COMMIT else "ROLLBACK")

    def savepoint(self, verb: str, name: str) -> None:
        if not self.depth:
            raise Failure(628 if verb == "SAVEPOINT" else 3903, "There is no active transaction.")
        self._execute(f"{verb} {quoted('saved ' + name)}")

    def advance_identity(self, table: str) -> None:
        self.run(f"SELECT sys.advance_identity({literal(table)})")

    def domain(self, kind: Type) -> str:
        """The type in PostgreSQL, which is made when it is first used."""
        if kind.name in NATIVE:
            return NATIVE[kind.name]
        name = f"{kind} {kind.collation}".strip()
        with self.cluster.lock:
            if name not in CATALOG_DOMAINS and (self.database, kind) not in self.cluster.domains:
                precision, scale = kind.digits
                collation = literal(kind.collation or DEFAULT_COLLATION if kind.is_text else None)
                facts = f"'{kind.name}', {kind.max_length}, {precision}, {scale}, {collation}"
                self.cluster.administer(
                    self.database,
                    f'CREATE DOMAIN sys."{name}" AS {kind.definition()};'
                    f"""INSERT INTO sys.declared_types VALUES ('sys."{name}"'::regtype, {facts})""",
                )
                self.cluster.domains.add((self.database, kind))
        return f'sys."{name}"'

    def remember_spellings(self, names: list[str]) -> None:
        with self.cluster.lock:
            for name in names:
                if name != name.lower() and (self.database, name.lower()) not in self.cluster.spellings:
                    self.cluster.spellings[self.database, name.lower()] = name
                    self.cluster.administer(self.database, f"INSERT INTO sys.spellings VALUES ({literal(name)})")

    def describe(self, query: str, result: PGresult, names: list[str]) -> list[Column]:
        """A result tells only the types beneath the domains, so the query is prepared too.

        A column is spelled as in `names`, which the query wrote, or else as its table has it.
        """
        written = {name.lower(): name for name in names}
        origins = [(result.ftable(place), result.ftablecol(place)) for place in range(result.nfields)]
        tables, places = ([origin[side] for origin in origins] for side in (0, 1))
        facts = self.run(
            f"DEALLOCATE ALL; PREPARE described AS {query};"
            f"SELECT * FROM sys.described(ARRAY{tables}::oid[], ARRAY{places}::int[])"
        )
        columns = []
        for place, (declared, required, identity, computed) in enumerate(rows_of(facts)):
            name = (result.fname(place) or b"").decode()
            name = (
                ""
                if name == "?column?"
                else written.get(name) or self.cluster.spellings.get((self.database, name), name)
            )
            values = [result.get_value(row, place) for row in range(result.ntuples)]
            kind = _narrowed(declared or "", [value.decode() for value in values if value is not None])
            columns.append(Column(name, kind, required != "t" or None in values, identity == "t", computed == "t"))
        return columns


def _narrowed(declared: str, values: list[str]) -> Type:
    """An expression such as MAX(price) has lost its domain, so its values tell the rest of its type."""
    kind = Type.parse(FROM_POSTGRESQL.get(declared, declared).removeprefix("sys.").strip('"'))
    if declared == "numeric":
        return replace(kind, scale=max((len(value.partition(".")[2]) for value in values), default=0))
    if declared == "moment" and values:
        has_date = values[0][:4].isdigit()
        has_zone = has_date and any(sign in values[0][10:] for sign in "+-Z")
        return replace(kind, name="datetimeoffset" if has_zone else "datetime2" if has_date else "time")
    return kind
