"""T-SQL as lists of tokens, in which a pair of parentheses is a list of its own."""

import re
from typing import TypeAlias

Token: TypeAlias = "str | list[Token]"
Tokens: TypeAlias = list[Token]

TOKEN = re.compile(
    r"""\s+ | --[^\n]* | /\*.*?\*/
    | ( N?'[^']*(?:''[^']*)*' | \[(?:[^\]]|\]\])*\] | "(?:[^"]|"")*" | 0x[0-9a-fA-F]*
      | \d+\.?\d*(?:[eE][+-]?\d+)? | [\w@#$]+ | <> | != | <= | >= | :: | . )""",
    re.VERBOSE | re.DOTALL,
)
STARTERS = set(
    "ALTER BEGIN COMMIT CREATE DECLARE DELETE DENY DROP ELSE END EXEC EXECUTE GRANT IF INSERT KILL MERGE PRINT REVOKE "
    "ROLLBACK SAVE SELECT SET THROW TRUNCATE UPDATE WAITFOR WHILE".split()
)


def parse(sql: str) -> Tokens:
    open_lists: list[Tokens] = [[]]
    for token in filter(None, TOKEN.findall(sql)):
        if token == "(":
            open_lists.append([])
        else:
            finished = open_lists.pop() if token == ")" else token
            open_lists[-1].append(finished)
    [tokens] = open_lists
    return tokens


def word(tokens: Tokens, place: int) -> str:
    """In capitals; `(` for a list, and empty beyond either end."""
    token = tokens[place] if 0 <= place < len(tokens) else ""
    return token.upper() if isinstance(token, str) else "("


def words(tokens: Tokens) -> list[str]:
    return [word(tokens, place) for place in range(len(tokens))]


def inside(token: Token) -> Tokens:
    return token if isinstance(token, list) else [token]


def source(tokens: Tokens) -> str:
    return " ".join(token if isinstance(token, str) else f"({source(token)})" for token in tokens).replace(" . ", ".")


def split(tokens: Tokens) -> list[Tokens]:
    """At commas."""
    parts: list[Tokens] = [[]]
    for token in tokens:
        if token == ",":
            parts.append([])
        else:
            parts[-1].append(token)
    return [part for part in parts if part]


def is_string(token: Token) -> bool:
    return isinstance(token, str) and token.startswith(("'", "N'"))


def unquoted(token: Token) -> str:
    """A name or a string."""
    text = str(token).removeprefix("N") if is_string(token) else str(token)
    return text[1:-1].replace(text[-1] * 2, text[-1]) if text[0] in "[\"'" else text


def selected_names(tokens: Tokens) -> list[str]:
    """The names, as written, that end the items of a select list."""
    keywords = [*words(tokens), "FROM"]
    ends = (item[-1] for item in split(tokens[: keywords.index("FROM")]))
    return [unquoted(end) for end in ends if isinstance(end, str)]


def name_end(tokens: Tokens, start: int) -> int:
    """Of a name such as `dbo.orders`."""
    return name_end(tokens, start + 2) if word(tokens, start + 1) == "." else start + 1


def statement_end(tokens: Tokens, start: int) -> int:
    """Statements need no semicolon, so one ends at a keyword that cannot go on with it."""
    verb, open_cases = word(tokens, start), 0
    # Keywords that are still to come in this statement.
    expected = {"INSERT": {"SELECT"}, "UPDATE": {"SET"}, "WITH": {"SELECT", "INSERT", "UPDATE", "DELETE"}}.get(
        verb, set()
    )
    has_body = verb == "CREATE" and word(tokens, start + 1) in ("VIEW", "FUNCTION")
    takes_all = verb in ("MERGE", "GRANT", "DENY", "REVOKE") or has_body
    for place in range(start + 1, len(tokens)):
        before, here = word(tokens, place - 1), word(tokens, place)
        if here == ";":
            return place
        if here == "CASE" or open_cases:
            open_cases += (here == "CASE") - (here == "END")
        elif here in expected or here == "VALUES":
            expected = {"INSERT": {"SELECT"}, "UPDATE": {"SET"}}.get(here, set())
        elif here in STARTERS and not takes_all:
            goes_on = before in ("UNION", "ALL", "EXCEPT", "INTERSECT") or before == "ON" and verb == "ALTER"
            goes_on |= verb == "ALTER" and (place == name_end(tokens, start + 2) or before in ("DELETE", "UPDATE"))
            if not goes_on and (verb, place, here) != ("DROP", start + 2, "IF"):
                return place
    return len(tokens)
