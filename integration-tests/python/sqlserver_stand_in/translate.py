"""Queries and DML, from T-SQL into PostgreSQL's SQL. What `functions.sql` defines needs no translation."""

from .datatypes import SIZED, Type
from .engine import Connection, literal, quoted
from .replies import Failure
from .syntax import Tokens, inside, is_string, split, unquoted, word, words

HINTS = set("HOLDLOCK NOLOCK READCOMMITTEDLOCK READUNCOMMITTED ROWLOCK SERIALIZABLE TABLOCK TABLOCKX UPDLOCK".split())
RENAMED = {"ISNULL": "coalesce", "COUNT_BIG": "count", "CHAR": "chr", "NCHAR": "chr", "UNICODE": "ascii"}
TAKE_A_DATE_PART = {"DATEADD", "DATEDIFF", "DATEPART"}
SET_OPERATORS = {"UNION", "EXCEPT", "INTERSECT"}
# Ordinary names in T-SQL.
RESERVED = set("ARRAY BOTH DO LEADING LIMIT NATURAL PLACING TRAILING WINDOW".split())


class Translator:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.variables: dict[str, tuple[Type, str | None]] = {}

    def type(self, tokens: Tokens, collation: str = "") -> Type:
        sizes = "".join(f"({''.join(map(str, inside(token)))})" for token in tokens[1:2])
        return Type.parse(f"{unquoted(tokens[0]).lower()}{sizes} {collation}".strip())

    def sql(self, tokens: Tokens) -> str:
        parts: list[str] = []
        limit, place, is_ordering = "", 0, False
        while place < len(tokens):
            here, following = word(tokens, place), word(tokens, place + 1)
            arguments = inside(tokens[place + 1]) if following == "(" else []
            taken = 2
            if here == "TOP":
                limit = f" LIMIT {self.sql(tokens[place + 1 : place + 2])}"
            elif here == "OPTION" or here == "WITH" and word(arguments, 0) in HINTS:
                pass
            elif here == "COLLATE":
                parts.append("COLLATE " + ("sys.caseless" if "_CI_" in following else '"C"'))
            elif here == "XACT_STATE":
                parts.append(str(min(self.connection.depth, 1)))
            elif arguments and (call := self._call(here, arguments)):
                parts.append(call)
            else:
                if is_ordering and here in (",", "OFFSET", "ROWS"):
                    parts.append(_nulls_lowest(parts[-1]))
                is_ordering = here == "ORDER" or is_ordering and here not in ("OFFSET", "ROWS")
                parts.append(self._token(tokens, place))
                taken = 1
            place += taken
        if limit and SET_OPERATORS & set(words(tokens)):
            raise Failure(50000, "The stand-in has no TOP beside a UNION.")
        if is_ordering:
            parts.append(_nulls_lowest(parts[-1]))
        return " ".join(parts) + limit

    def _token(self, tokens: Tokens, place: int) -> str:
        token, here = tokens[place], word(tokens, place)
        if isinstance(token, list):
            return f"({self.sql(token)})"
        if is_string(token):
            return token.removeprefix("N")
        if token.startswith("0x"):
            return f"'\\x{'0' * (len(token) % 2)}{token[2:]}'::bytea"
        if token[0] in '["#' or here in RESERVED:
            return quoted(unquoted(token))
        if token[0] == "@":
            return self._variable(here)
        if here == "DELETE" and place == 0 and word(tokens, 1) not in ("FROM", ""):
            return "DELETE FROM"
        if here in ("INSERT", "MERGE") and place == 0 and word(tokens, 1) != "INTO":
            return here + " INTO"
        return RENAMED.get(here, token) if word(tokens, place + 1) == "(" else token

    def _variable(self, name: str) -> str:
        if name in self.variables:
            kind, value = self.variables[name]
            return f"CAST({literal(value)} AS {self.connection.domain(kind)})"
        known = {
            "@@ROWCOUNT": self.connection.row_count,
            "@@TRANCOUNT": self.connection.depth,
            "@@SPID": self.connection.id,
            "@@SERVERNAME": f"'STANDIN{self.connection.postgres.info.port}'",
            "@@VERSION": "'Microsoft SQL Server 2019 (a stand-in)'",
        }
        if name not in known:
            raise Failure(137, f'Must declare the scalar variable "{name}".')
        return str(known[name])

    def _call(self, name: str, tokens: Tokens) -> str | None:
        if name == "CAST":
            last_as = len(tokens) - 1 - words(tokens)[::-1].index("AS")
            return self._convert(tokens[last_as + 1 :], tokens[:last_as], ["0"])
        if name == "CONVERT":
            kind, value, *style = split(tokens)
            return self._convert(kind, value, style[0] if style else ["0"])
        if name == "TRY_CONVERT":
            kind, value = split(tokens)
            is_valid = f"pg_input_is_valid(({self.sql(value)})::text, '{self.connection.domain(self.type(kind))}')"
            return f"CASE WHEN {is_valid} THEN {self._convert(kind, value, ['0'])} END"
        if name == "CHECKSUM":
            return f'hashtext(ROW({self.sql(tokens)})::text COLLATE "C")'
        if name == "IIF":
            return "CASE WHEN {} THEN {} ELSE {} END".format(*map(self.sql, split(tokens)))
        if name in TAKE_A_DATE_PART:
            return f"sys.{name}('{word(tokens, 0).lower()}' {self.sql(tokens[1:])})"
        return None

    def _convert(self, type_tokens: Tokens, value_tokens: Tokens, style: Tokens) -> str:
        kind, value = self.type(type_tokens), self.sql(value_tokens)
        if kind.name in SIZED and len(type_tokens) == 1:
            kind = Type(kind.name, 30)
        is_constant = len(value_tokens) == 1 and (is_string(value_tokens[0]) or value.upper() == "NULL")
        typed = f"{value}::text" if is_constant else value
        if kind.is_binary:
            value = f"sys.as_bytes({typed})"
        elif kind.is_text:
            value = f"sys.as_text({typed}, {self.sql(style)})"
        return f"CAST({value} AS {self.connection.domain(kind)})"


def _nulls_lowest(last_word: str) -> str:
    return "NULLS LAST" if last_word.upper() == "DESC" else "NULLS FIRST"
