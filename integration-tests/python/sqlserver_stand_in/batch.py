"""Runs the statements of a batch."""

from . import replies
from .datatypes import DEFAULT_COLLATION, Type
from .definitions import Definition
from .engine import BulkLoad, Connection, literal, quoted, rows_of
from .replies import Column, Failure, Row
from .syntax import Tokens, inside, name_end, parse, selected_names, source, split, statement_end, unquoted, word, words
from .translate import Translator

# After these errors the batch goes on with its next statement.
END_ONE_STATEMENT = {515, 544, 547, 1222, 2627, 2628, 8115, 8134}
DESCRIPTION = {
    "is_hidden": "bit",
    "column_ordinal": "int",
    "is_nullable": "bit",
    "system_type_name": "nvarchar(256)",
    "max_length": "smallint",
    "precision": "tinyint",
    "scale": "tinyint",
    "name": "sysname",
    "collation_name": "sysname",
}


class Batch(Translator):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.reply = connection.reply

    def run(self, sql: str) -> None:
        self.connection.log(sql)
        tokens, place = parse(sql), 0
        while place < len(tokens):
            place = self._step(tokens, place, is_live=True)

    def run_with(self, sql: str, declarations: str, values: Row) -> None:
        for declaration, value in zip(split(parse(declarations)), values):
            self.variables[word(declaration, 0)] = self.type(declaration[1:]), value
        self.run(sql)

    def _step(self, tokens: Tokens, start: int, is_live: bool) -> int:
        """Runs a statement or a block, or only passes over it, and returns where it ends."""
        verb, end = word(tokens, start), statement_end(tokens, start)
        if verb == ";":
            return start + 1
        if verb == "BEGIN" and not word(tokens, start + 1).startswith("TRAN"):
            end = start + 1
            while tokens[end : end + 1] and word(tokens, end) != "END":
                end = self._step(tokens, end, is_live)
            end += 1
        elif verb == "IF":
            holds = is_live and self._evaluate(tokens[start + 1 : end]) == "t"
            end = self._step(tokens, end, holds)
            if word(tokens, end) == "ELSE":
                end = self._step(tokens, end + 1, is_live and not holds)
        elif is_live and not self.connection.is_interrupted:
            try:
                self._statement(tokens[start:end])
            except Failure as failure:
                if failure.number not in END_ONE_STATEMENT or "XACT_ABORT" in self.connection.options:
                    raise
                self.reply.error(failure)
        return end + (word(tokens, end) == ";")

    def _evaluate(self, expression: Tokens) -> str | None:
        return self.connection.value(f"SELECT {self.sql(expression)}")

    def _statement(self, tokens: Tokens) -> None:
        verb, connection = word(tokens, 0), self.connection
        if verb in ("SELECT", "WITH", "(", "INSERT", "UPDATE", "DELETE", "MERGE") and word(tokens, 1) != "BULK":
            return self._query(tokens)
        if verb in ("EXEC", "EXECUTE"):
            return self._execute(tokens)
        if verb in ("BEGIN", "COMMIT", "ROLLBACK", "SAVE"):
            self._transaction(verb, unquoted(tokens[2]) if tokens[2:] else "")
        elif verb == "INSERT":
            end = name_end(tokens, 2)
            columns = ", ".join(quoted(unquoted(column[0])) for column in split(inside(tokens[end])))
            connection.bulk_load = BulkLoad(self.sql(tokens[2:end]), columns, "KEEP_NULLS" in source(tokens[end:]))
        elif verb == "SET":
            self._set(tokens)
        elif verb == "DECLARE":
            for name, *rest in split(tokens[1:]):
                end = words(rest).index("=") if "=" in words(rest) else len(rest)
                self.variables[str(name).upper()] = self.type(rest[:end]), self._evaluate(rest[end + 1 :] or ["NULL"])
        elif verb == "KILL":
            self._kill(int(word(tokens, 1)))
        elif verb == "WAITFOR":
            connection.run(f"SELECT pg_sleep_for({self.sql(tokens[2:])})")
        elif verb == "THROW":
            raise Failure(int(word(tokens, 1)), unquoted(tokens[3]))
        elif verb in ("CREATE", "ALTER", "DROP", "TRUNCATE", "GRANT", "REVOKE"):
            connection.run(self._administration(tokens) or Definition(self, tokens).sql())
        else:
            raise Failure(102, f"Incorrect syntax near '{tokens[0]}'.")
        self.reply.done()

    def _query(self, tokens: Tokens) -> None:
        connection, keywords = self.connection, words(tokens)
        if keywords[0] == "SELECT" and "INTO" in keywords and keywords[keywords.index("INTO") + 1][0] == "#":
            tokens.insert(keywords.index("INTO") + 1, "TEMPORARY")
        gives_identity = connection.identity_table and keywords[0] in ("INSERT", "MERGE")
        if gives_identity and "INSERT" in keywords:
            tokens.insert(keywords.index("(", keywords.index("INSERT")) + 1, "OVERRIDING SYSTEM VALUE")
        sql = self.sql(tokens)
        if "FMTONLY" in connection.options:
            sql = f"SELECT * FROM ({sql}) AS described LIMIT 0"
        result = connection.run(sql)
        if gives_identity:
            connection.advance_identity(connection.identity_table or "")
        if result.nfields:
            self.reply.rows(connection.describe(sql, result, selected_names(tokens)), rows_of(result))
        connection.row_count = result.command_tuples or 0
        status = 0 if "NOCOUNT" in connection.options else replies.COUNT
        self.reply.done(status, connection.row_count, replies.SELECT if result.nfields else 0)

    def _execute(self, tokens: Tokens) -> None:
        end = name_end(tokens, 1)
        name = unquoted(tokens[end - 1]).lower()
        arguments = [self._evaluate(part[2:] if word(part, 1) == "=" else part) for part in split(tokens[end:])]
        if name == "sp_executesql":
            return Batch(self.connection).run_with(
                arguments[0] or "", "".join(filter(None, arguments[1:2])), arguments[2:]
            )
        if name != "sp_describe_first_result_set":
            raise Failure(2812, f"Could not find stored procedure '{name}'.")
        self._describe(parse((arguments[0] or "").rstrip("; ")))

    def _describe(self, tokens: Tokens) -> None:
        query = f"SELECT * FROM ({self.sql(tokens)}) AS described LIMIT 0"
        columns = self.connection.describe(query, self.connection.run(query), selected_names(tokens))
        rows: list[Row] = []
        for place, column in enumerate(columns, 1):
            kind = column.type
            facts = map(str, (0, place, int(column.is_nullable), kind, kind.max_length, *kind.digits))
            rows.append([*facts, column.name or None, kind.collation or DEFAULT_COLLATION if kind.is_text else None])
        self.reply.rows([Column(name, Type.parse(kind)) for name, kind in DESCRIPTION.items()], rows)
        self.reply.done(replies.COUNT, len(rows), replies.SELECT)

    def _transaction(self, verb: str, name: str) -> None:
        if verb == "BEGIN":
            self.connection.begin()
        elif verb == "SAVE" or verb == "ROLLBACK" and name:
            self.connection.savepoint("SAVEPOINT" if verb == "SAVE" else "ROLLBACK TO", name)
        else:
            self.connection.end(replies.COMMIT if verb == "COMMIT" else replies.ROLLBACK)

    def _set(self, tokens: Tokens) -> None:
        connection, keywords = self.connection, words(tokens)
        option, value = keywords[1], keywords[-1]
        if option in self.variables:
            self.variables[option] = self.variables[option][0], self._evaluate(tokens[3:])
        elif option == "TRANSACTION":
            if value == "SNAPSHOT" and connection.value("SELECT snapshot_isolation_state FROM sys.databases") == "0":
                raise Failure(3952, "Snapshot isolation is not allowed in this database.")
            connection.isolation = "REPEATABLE READ" if value == "SNAPSHOT" else " ".join(keywords[4:])
        elif option == "IDENTITY_INSERT":
            table = self.sql(tokens[2:-1])
            if not connection.value(f"SELECT sys.identity_column({literal(table)})"):
                raise Failure(8106, f"Table {table} does not have the identity property.")
            connection.identity_table = table if value == "ON" else None
        elif option == "LOCK_TIMEOUT":
            connection.run(f"SET lock_timeout = {0 if keywords[2] == '-' else max(int(value), 1)}")
        elif value == "ON":
            connection.options.update(keywords[1:-1])
        else:
            connection.options.difference_update(keywords[1:-1])

    def _kill(self, session: int) -> None:
        close = self.connection.cluster.closers.get(session)
        if not close:
            raise Failure(6106, f"Process ID {session} is not an active process ID.")
        if self.connection.value("SELECT current_setting('is_superuser')") != "on":
            raise Failure(6102, "User does not have permission to use the KILL statement.")
        self.connection.run(f"SELECT pg_terminate_backend({session}, 60000)")
        close()

    def _administration(self, tokens: Tokens) -> str | None:
        keywords, prefix = words(tokens), self.connection.cluster.prefix
        match keywords[:2]:
            case ["CREATE", "DATABASE"]:
                return f"CREATE DATABASE {quoted(prefix + unquoted(tokens[2]))} TEMPLATE {prefix}model"
            case ["ALTER", "DATABASE"]:
                return f"UPDATE sys.database_options SET {keywords[4]} = {int(keywords[5] == 'ON')}"
            case ["CREATE", "LOGIN"]:
                return f"CREATE ROLE {self.sql(tokens[2:3])} LOGIN PASSWORD {self.sql(tokens[6:7])}"
            case ["CREATE", "USER"]:
                return f"GRANT USAGE ON SCHEMA dbo TO {self.sql(tokens[2:3])}"
            case ["CREATE", "SCHEMA"]:
                self.connection.remember_spellings([unquoted(tokens[2])])
                return f"{self.sql(tokens)}; GRANT USAGE ON SCHEMA {self.sql(tokens[2:3])} TO PUBLIC"
            # Masks and policies are listed in the catalog, but hide nothing.
            case ["ALTER", "TABLE"] if "MASKED" in keywords:
                table, column = (literal(self.sql(tokens[place : place + 1])) for place in (2, 5))
                return f"INSERT INTO sys.masked_columns VALUES ({table}::regclass::int, {column}, 1)"
            case ["GRANT", "UNMASK"]:
                return f"INSERT INTO sys.unmasking VALUES ({literal(self.sql(tokens[3:]))})"
            case ["CREATE", "FUNCTION"]:
                return "SELECT"
            case ["CREATE", "SECURITY"]:
                table = literal(self.sql(tokens[keywords.index("ON") + 1 :]).replace(" ", ""))
                return f"INSERT INTO sys.security_predicates VALUES (1, {table}::regclass::int, 0)"
            case ["TRUNCATE", _]:
                return f"{self.sql(tokens)} RESTART IDENTITY"
            case ["GRANT" | "REVOKE", _]:
                return self.sql(tokens).replace("SCHEMA ::", "ALL TABLES IN SCHEMA")
        return None
