"""DDL, from T-SQL into PostgreSQL's SQL.

The catalog views must show defaults, checks and views in T-SQL, so that is kept in `sys.definitions`.
"""

from .engine import literal, quoted
from .syntax import Tokens, inside, is_string, name_end, source, split, unquoted, word, words
from .translate import Translator

CONSTRAINTS = {"CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK"}
COLUMN_CLAUSES = CONSTRAINTS | {"NOT", "NULL", "IDENTITY", "REFERENCES", "PERSISTED"}
WITHOUT_EFFECT = {"CLUSTERED", "NONCLUSTERED", "PERSISTED", "ROWGUIDCOL", "SPARSE"}
KEYWORDS = set("AND AS BETWEEN CASE CURRENT_TIMESTAMP ELSE END IN IS LIKE NOT NULL OR THEN WHEN".split())


def stored(tokens: Tokens) -> str:
    """As SQL Server rewrites an expression: `qty > 0` is `([qty]>(0))`."""
    text = ""
    for place, token in enumerate(tokens):
        if isinstance(token, list):
            text += stored(token)
        elif token[0].isdigit() and not token.startswith("0x"):
            text += f"({token})"
        elif token.upper() in KEYWORDS:
            text += f" {token.upper()} "
        elif word(tokens, place + 1) == "(" and token[0].isalpha():
            text += token.lower()
        else:
            text += f"[{token}]" if token[0].isalpha() and not is_string(token) else token
    return f"({text.strip()})"


class Definition:
    """One CREATE, ALTER or DROP statement."""

    def __init__(self, translator: Translator, tokens: Tokens) -> None:
        self.translator, self.connection = translator, translator.connection
        self.tokens = _without_storage(tokens)
        self.table = ""
        self.nulls: list[str] = []
        self.afterwards: list[str] = []

    def sql(self) -> str:
        tokens, head = self.tokens, words(self.tokens[:3])
        if head[1] == "TABLE" and head[0] != "DROP":
            statement = self._table(head[0])
        elif head[:2] == ["CREATE", "VIEW"]:
            self._named(2)
            self._keep("view", "", source(tokens))
            statement = self.translator.sql(tokens)
        elif head[0] == "CREATE" and "INDEX" in head:
            statement = self._index()
        elif head[:2] == ["DROP", "INDEX"]:
            statement = self.translator.sql(tokens[: words(tokens).index("ON")])
        else:
            statement = self.translator.sql(tokens)
        return "; ".join([statement, *self.afterwards])

    def _named(self, start: int) -> Tokens:
        """Notes the table that is named at `start`, and returns what follows."""
        end = name_end(self.tokens, start)
        self.table = self.translator.sql(self.tokens[start:end])
        self.connection.remember_spellings([unquoted(part) for part in self.tokens[start:end:2]])
        return self.tokens[end:]

    def _keep(self, kind: str, name: str, text: str) -> None:
        values = ", ".join(map(literal, (self.table, kind, name.lower(), text)))
        self.afterwards.append(f"SELECT sys.keep_definition({values})")

    def _index(self) -> str:
        keywords = words(self.tokens)
        self._named(keywords.index("ON") + 1)
        name = unquoted(self.tokens[keywords.index("INDEX") + 1])
        self.connection.remember_spellings([name])
        end = keywords.index("WHERE") if "WHERE" in keywords else len(keywords)
        if self.tokens[end:]:
            self._keep("filter", name, stored(self.tokens[end + 1 :]))
        nulls: Tokens = ["NULLS NOT DISTINCT"] if "UNIQUE" in keywords else []
        return self.translator.sql(self.tokens[:end] + nulls + self.tokens[end:])

    def _table(self, verb: str) -> str:
        rest = self._named(2)
        if verb == "CREATE":
            items = ", ".join(map(self._item, split(inside(rest[0]))))
            return f"CREATE {'TEMPORARY ' * ('#' == self.table[1:2])}TABLE {self.table} ({items})"
        is_unchecked = words(rest[:2]) == ["WITH", "NOCHECK"]
        rest = rest[2:] if word(rest, 0) == "WITH" else rest
        if word(rest, 0) == "ADD":
            changes = ", ".join("ADD " + self._item(item) + " NOT VALID" * is_unchecked for item in split(rest[1:]))
        elif word(rest, 0) == "ALTER":
            column, (kind, clauses) = self.translator.sql(rest[2:3]), self._type(rest[3:])
            changes = (
                f"ALTER {column} TYPE {kind}, ALTER {column} {'SET' if 'NOT' in words(clauses) else 'DROP'} NOT NULL"
            )
        else:
            changes = self.translator.sql(rest)
        return f"ALTER TABLE {self.table} {changes}"

    def _type(self, tokens: Tokens) -> tuple[str, Tokens]:
        """The type that `tokens` begin with, and the clauses that follow it."""
        end = 2 if word(tokens, 1) == "(" else 1
        clauses, collation = tokens[end:], ""
        if "COLLATE" in words(clauses):
            place = words(clauses).index("COLLATE")
            collation = "" if word(clauses, place + 1) == "DATABASE_DEFAULT" else str(clauses[place + 1])
            del clauses[place : place + 2]
        return self.connection.domain(self.translator.type(tokens[:end], collation)), clauses

    def _item(self, tokens: Tokens) -> str:
        if word(tokens, 0) in CONSTRAINTS:
            return self._clauses("", tokens)
        name = unquoted(tokens[0])
        self.connection.remember_spellings([name])
        if word(tokens, 1) == "AS":
            formula = self.translator.sql(tokens[2:])
            self._keep("formula", name, stored(tokens[2:]))
            kind = self.connection.value(f"SELECT pg_typeof({formula}) FROM (SELECT {', '.join(self.nulls)}) AS nulls")
            return f"{quoted(name)} {kind} GENERATED ALWAYS AS ({formula}) STORED"
        kind, clauses = self._type(tokens[1:])
        self.nulls.append(f"NULL::{kind} AS {quoted(name)}")
        return f"{quoted(name)} {kind} {self._clauses(name, clauses)}"

    def _clauses(self, column: str, tokens: Tokens) -> str:
        parts, place, constraint = [], 0, ""
        while place < len(tokens):
            here, end = word(tokens, place), place + 1
            arguments = inside(tokens[end]) if word(tokens, end) == "(" else []
            if here == "CONSTRAINT":
                constraint, end = unquoted(tokens[end]), end + 1
                self.connection.remember_spellings([constraint])
                parts.append(f"CONSTRAINT {quoted(constraint)}")
            elif here == "IDENTITY":
                start, step = map(source, split(arguments)) if arguments else ("1", "1")
                parts.append(f"GENERATED ALWAYS AS IDENTITY (START {start} INCREMENT {step} MINVALUE -32768)")
                end += bool(arguments)
            elif here == "DEFAULT" and word(tokens, place - 1) != "SET":
                end = next(
                    (at for at in range(end + 1, len(tokens)) if word(tokens, at) in COLUMN_CLAUSES), len(tokens)
                )
                value = arguments if arguments and end == place + 2 else tokens[place + 1 : end]
                self._keep("default", column, stored(value))
                parts.append(f"DEFAULT ({self.translator.sql(value)})")
            elif here == "CHECK":
                if word(tokens, place - 2) != "CONSTRAINT":
                    constraint = f"ck__{abs(hash((self.table, source(arguments)))):x}"
                    parts.append(f"CONSTRAINT {constraint}")
                self._keep("check", constraint, stored(arguments))
                parts.append("CHECK")
            elif here in ("KEY", "UNIQUE"):
                names = [part[0] for part in split(arguments)]
                parts.append("UNIQUE NULLS NOT DISTINCT" if here == "UNIQUE" else here)
                parts += [f"({', '.join(quoted(unquoted(name)) for name in names)})"] * bool(names)
                end += bool(arguments)
            else:
                parts.append(self.translator.sql(tokens[place:end]))
            place = end
        return " ".join(parts)


def _without_storage(tokens: Tokens) -> Tokens:
    kept = (token for token, keyword in zip(tokens, words(tokens)) if keyword not in WITHOUT_EFFECT)
    return [_without_storage(token) if isinstance(token, list) else token for token in kept]
