"""The cluster's tables, which SQLite holds, and the few statements that it takes."""

import re
import sqlite3
import threading
from dataclasses import dataclass, field
from typing import Any

from .tables import INTEGER_BITS, NAME, Table, parse_columns, parse_table, require

TABLE = rf"({NAME}(?:\.{NAME})?)"
TOKEN = re.compile(r"\s+|`[^`]+`|'(?:[^'\\]|\\.|'')*'|\w+(?:\.\d+)?|<=|>=|<>|[-+*=<>(),.]", re.S)
# Any other word before a bracket is a function that is not known to exist.
BEFORE_BRACKETS = {"from", "where", "and", "or", "not", "in", "select", "count", "min", "max", "database", "all"}
VARIABLES = {"query_timeout", "sql_select_limit", "time_zone"}
INFORMATION_SCHEMA = """
    attach ':memory:' as information_schema;
    create table information_schema.tables (table_schema, table_name, table_type, create_time);
    create table information_schema.views (table_schema, table_name, view_definition);
    create table information_schema.columns (table_schema, table_name, column_name, ordinal_position, column_type,
        is_nullable, column_key, generation_expression);
"""

Row = dict[str, Any]
# Each column's name and type, and the rows.
Result = tuple[list[tuple[str, str]], list[tuple[Any, ...]]]


@dataclass
class Transaction:
    id: int
    table: str
    state: str = "PREPARE"
    rows: list[Row] = field(default_factory=list)
    filtered: list[str] = field(default_factory=list)
    is_partial: bool = False
    # How many more questions find it committed, but not yet visible.
    delay: int = 0


class Cluster:
    def __init__(self, is_doris: bool, password: str) -> None:
        self.is_doris, self.password = is_doris, password
        self.lock = threading.RLock()
        self.databases: set[str] = set()
        self.tables: dict[str, Table] = {}
        self.transactions: dict[tuple[str, str], Transaction] = {}
        self.store = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self.store.executescript(INFORMATION_SCHEMA)

    def table(self, name: str) -> Table:
        require(name in self.tables, f"Unknown table '{name}'")
        return self.tables[name]

    def execute(self, database: str, sql: str) -> Result | None:
        def statement(pattern: str) -> re.Match[str] | None:
            return re.fullmatch(pattern, sql.strip(), re.I | re.S)

        if statement(r"SELECT\b.*"):
            return self.select(database, sql)
        if match := statement(rf"SHOW PARTITIONS FROM {TABLE} ORDER BY PartitionId LIMIT 1"):
            return [("PartitionId", "varchar")], [(self.table(full_name(database, match[1])).partition,)]
        if match := statement(rf"SHOW CREATE TABLE {TABLE}"):
            shown = f"CREATE TABLE {match[1]} (…) {self.table(full_name(database, match[1])).layout}"
            return [("Table", "varchar"), ("Create Table", "varchar")], [(match[1], shown)]
        if match := statement(r"SET (\w+) = (?:\d+|'[\w/+:]+')"):
            require(match[1] in VARIABLES, f"Unknown system variable '{match[1]}'")
        elif match := statement(r"CREATE DATABASE (\w+)"):
            self.databases.add(match[1])
        elif match := statement(rf"CREATE TABLE (IF NOT EXISTS )?{TABLE} \((.*?)\) ((?:\w+ KEY|DISTRIBUTED) .*)"):
            name, table = full_name(database, match[2]), parse_table(match[3], match[4], self.is_doris)
            require(name.split(".")[0] in self.databases, "Unknown database")
            require(match[1] or name not in self.tables, f"Table '{name}' already exists")
            if name not in self.tables:
                self.create(name, table)
        elif match := statement(r"CREATE VIEW (\w+) AS (SELECT .*) FROM (\w+)"):
            # It is listed, with the full name of its table, but cannot be read.
            query = f"{match[2]} FROM {'`internal`.' * self.is_doris}`{database}`.`{match[3]}`"
            self.store.execute("insert into information_schema.tables values (?, ?, 'VIEW', null)", [database, match[1]])
            self.store.execute("insert into information_schema.views values (?, ?, ?)", [database, match[1], query])
        elif match := statement(rf"ALTER TABLE {TABLE} ADD COLUMN (.*)"):
            name, [column] = full_name(database, match[1]), parse_columns(match[2], self.is_doris)
            self.table(name).columns.append(column)
            self.store.execute(f"alter table `{name}` add `{column.name}` {stored_type(column.kind)}")
            self.describe(name)
        elif match := statement(rf"TRUNCATE TABLE {TABLE}"):
            self.store.execute(f"delete from `{full_name(database, match[1])}`")
        elif match := statement(rf"DROP TABLE {TABLE}(?: FORCE)?"):
            self.store.execute(f"drop table `{full_name(database, match[1])}`")
            del self.tables[full_name(database, match[1])]
            self.describe(full_name(database, match[1]))
        else:
            require(statement("SYNC"), f"Syntax error: {sql}")
        return None

    def create(self, name: str, table: Table) -> None:
        parts = [f"`{column.name}` {stored_type(column.kind)}" for column in table.columns]
        if table.is_keyed():
            parts.append("unique ({})".format(", ".join(f"`{part}`" for part in table.key)))
        self.store.execute(f"create table `{name}` ({', '.join(parts)})")
        self.tables[name] = table
        self.describe(name)

    def describe(self, name: str) -> None:
        place = name.split(".", 1)
        for view in ("tables", "columns"):
            self.store.execute(
                f"delete from information_schema.{view} where (table_schema, table_name) = (?, ?)", place
            )
        if table := self.tables.get(name):
            self.store.execute("insert into information_schema.tables values (?, ?, 'BASE TABLE', ?)", [*place, table.made])
            for position, column in enumerate(table.columns, 1):
                nullable, key = "YES" if column.is_nullable else "NO", table.model if column.name in table.key else ""
                row = [*place, column.name, position, column.shown(self.is_doris), nullable, key]
                self.store.execute("insert into information_schema.columns values (?, ?, ?, ?, ?, ?, ?, null)", row)

    def select(self, database: str, sql: str) -> Result:
        sql = re.sub(rf"LEFT\(CAST\(({NAME}) AS STRING\), \d+\)", r"\1", sql)
        found = TOKEN.findall(sql)
        require("".join(found) == sql, f"Syntax error: {sql}")
        tokens, rewritten = [token for token in found if not token.isspace()], []
        while tokens:
            token, following = tokens.pop(0), "".join(tokens[:1])
            is_word = token[0].isalpha() or token[0] == "_"
            require(not is_word or following != "(" or token.lower() in BEFORE_BRACKETS, f"Unknown function {token}")
            require(token.lower() not in ("x", "_utf8mb4") or not following.startswith("'"), f"Syntax error: {sql}")
            if token.lower() == "database" and following == "(":
                token, tokens = f"'{database}'", tokens[2:]
            elif token.lower() == "from" and following not in ("(", "information_schema"):
                length = 3 if tokens[1:2] == ["."] else 1
                name, tokens = full_name(database, "".join(tokens[:length])), tokens[length:]
                self.table(name)
                token = f"from `{name}`"
            elif token.startswith("'"):
                token = re.sub(r"\\(.)", unescaped, token)
            rewritten.append(token)
        self.store.execute("drop view if exists result")
        self.store.execute(f"create temp view result as {' '.join(rewritten)}")
        columns = [(row[1], row[2].split(" ")[-1]) for row in self.store.execute("pragma table_info(result)")]
        rows = self.store.execute("select * from result").fetchall()
        self.store.execute("drop view result")
        return columns, rows

    def publish(self, transaction: Transaction) -> None:
        table, name = self.table(transaction.table), transaction.table
        for row in transaction.rows:
            matching = " and ".join(f"`{part}` is ?" for part in table.key)
            key = [row.get(part) for part in table.key]
            deletes = row.pop("", False)
            if transaction.is_partial:
                settings = ", ".join(f"`{column}` = ?" for column in row)
                if self.store.execute(
                    f"update `{name}` set {settings} where {matching}", [*row.values(), *key]
                ).rowcount:
                    continue
            if table.is_keyed():
                self.store.execute(f"delete from `{name}` where {matching}", key)
            if not deletes:
                values = [row.get(column.name, column.default) for column in table.columns]
                self.store.execute(f"insert into `{name}` values ({', '.join('?' * len(values))})", values)
        transaction.state, transaction.rows = "VISIBLE", []


def full_name(database: str, written: str) -> str:
    return ".".join([database, *(part.strip("`") for part in re.findall(NAME, written))][-2:])


def unescaped(escape: re.Match[str]) -> str:
    return escape[1].replace("'", "''")


def stored_type(kind: str) -> str:
    """SQLite's affinity, and then the type's own name, with nothing in it that would change that affinity."""
    if kind == "boolean" or kind in INTEGER_BITS and kind != "largeint":
        return f"int {kind}"
    return f"blob {kind}" if kind in ("float", "double") else f"text {kind.replace('largeint', 'string')}"
