"""Table definitions, with the rules by which the servers refuse one, and what they make of a loaded value."""

import json
import random
import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

NAME = r"(?:`[^`]+`|\w+)"
INTEGER_BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64, "largeint": 128}
SHOWN = {"boolean": "tinyint(1)", "tinyint": "tinyint(4)", "smallint": "smallint(6)", "int": "int(11)"}
OTHERS = {"boolean", "float", "double", "decimal", "date", "datetime", "char", "varchar", "string", "json", "bitmap"}
COLUMN = re.compile(rf"({NAME}) (\w+)(?:\(([\d, ]+)\))?( NOT NULL| NULL)?(?: DEFAULT '(\w*)')?(?:, |$)", re.I)
LAYOUT = re.compile(
    r"(?:(?P<model>UNIQUE|PRIMARY|DUPLICATE) KEY \((?P<key>[^)]+)\) )?"
    r"DISTRIBUTED BY (?:HASH \((?P<hashed>[^)]+)\)|RANDOM)(?: BUCKETS (?P<buckets>\d+|AUTO))?"
    r'(?: PROPERTIES \((?P<properties>"[\w.]+" = "\w+"(?:, "[\w.]+" = "\w+")*)\))?',
    re.I,
)
KEYLESS = "enable_duplicate_without_keys_by_default"
DORIS_PROPERTIES = {"replication_num", "enable_unique_key_merge_on_write", "function_column.sequence_col", KEYLESS}


class Refusal(Exception):
    """What the server answers with an error."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refusal(message)


def names(listed: str | None) -> list[str]:
    return [name.strip("`") for name in re.findall(NAME, listed or "")]


@dataclass
class Column:
    name: str
    kind: str
    sizes: list[int]
    is_nullable: bool
    default: str | None

    def shown(self, is_doris: bool) -> str:
        """Its COLUMN_TYPE in information_schema."""
        if self.kind == "decimal":
            return "{}({}, {})".format("decimalv3" if is_doris else "decimal", *self.sizes)
        if self.kind == "largeint":
            return "largeint" if is_doris else "bigint(20) unsigned"
        if self.kind == "bigint":
            return "bigint(20)"
        return SHOWN.get(self.kind) or self.kind + "".join(f"({size})" for size in self.sizes if size)

    def stored(self, value: Any, is_doris: bool) -> Any:
        """Rounds as the servers do even in strict mode. Raises ValueError for a row that they filter."""
        if value is None:
            if not self.is_nullable:
                raise ValueError(f"null value for not null column {self.name}")
            return None
        if self.kind == "json":
            return json.dumps(json.loads(value) if is_doris and isinstance(value, str) else value, ensure_ascii=False)
        text = value if isinstance(value, str) else json.dumps(value)
        if self.kind == "boolean":
            return ["false", "true", "0", "1"].index(text) % 2
        if self.kind in INTEGER_BITS:
            if not -(2 ** (INTEGER_BITS[self.kind] - 1)) <= int(text) < 2 ** (INTEGER_BITS[self.kind] - 1):
                raise ValueError(f"{text} is out of range")
            return text if self.kind == "largeint" else int(text)
        if self.kind in ("float", "double"):
            return float(text)
        if self.kind == "decimal":
            context = Context(prec=self.sizes[0], rounding=ROUND_HALF_UP)
            return f"{Decimal(text).quantize(Decimal(1).scaleb(-self.sizes[1]), context=context):f}"
        if self.kind == "date":
            return datetime.fromisoformat(text).date().isoformat()
        if self.kind == "datetime":
            step = 10 ** (6 - sum(self.sizes)) if is_doris else 1
            moment = datetime.fromisoformat(text) + timedelta(microseconds=step // 2)
            return moment.replace(microsecond=moment.microsecond // step * step).isoformat(" ")
        if len(text.encode()) > (self.sizes or [1_048_576])[0]:
            raise ValueError(f"the length of input is too long than schema. column_name: {self.name}")
        return text


@dataclass
class Table:
    columns: list[Column]
    model: str
    key: list[str]
    # What follows its columns in the statement that made it.
    layout: str
    made: str = field(default_factory=lambda: f"{datetime.now():%F %T}")
    partition: int = field(default_factory=lambda: random.randrange(10_000, 2**40))

    def is_keyed(self) -> bool:
        return self.model != "DUP"


def parse_columns(text: str, is_doris: bool) -> list[Column]:
    found = list(COLUMN.finditer(text))
    require("".join(match[0] for match in found) == text, f"Syntax error in the columns: {text}")
    columns = []
    for name, kind, listed, nullness, default in (match.groups() for match in found):
        kind, sizes = kind.lower(), [int(size) for size in re.findall(r"\d+", listed or "")]
        require(kind in INTEGER_BITS or kind in OTHERS, f"Unsupported data type: {kind}")
        require(kind != "datetime" or not sizes or is_doris and sizes[0] <= 6, "Unexpected input '('")
        require(kind != "decimal" or sizes[1] <= sizes[0] <= 38, "Precision of decimal must between 1 and 38")
        require(kind != "varchar" or 0 < sizes[0] <= (65_533 if is_doris else 1_048_576), "VARCHAR size is too large")
        if kind == "string" and not is_doris:
            kind, sizes = "varchar", [65_533]
        columns.append(Column(name.strip("`"), kind, sizes, (nullness or "").upper() != " NOT NULL", default))
    return columns


def parse_table(listed: str, layout_text: str, is_doris: bool) -> Table:
    columns, layout = parse_columns(listed, is_doris), LAYOUT.fullmatch(layout_text)
    if not layout:
        raise Refusal(f"Syntax error near {layout_text}")
    model, key, hashed = (layout["model"] or "DUP").upper()[:3], names(layout["key"]), names(layout["hashed"])
    properties = dict(re.findall(r'"([\w.]+)" = "(\w+)"', layout["properties"] or ""))
    require(set(properties) <= (DORIS_PROPERTIES if is_doris else {"replication_num"}), "Unknown properties")
    require(properties.get("replication_num") == "1", "replication num should be less than the number of backends")
    require(is_doris or layout["buckets"] != "AUTO", "Unexpected input 'AUTO'")
    require(model != "PRI" or not is_doris, "Syntax error near PRIMARY")
    require(len({column.name.lower() for column in columns}) == len(columns), "Duplicate column name")
    require([column.name for column in columns[: len(key)]] == key, "Key columns should be a ordered prefix")
    require(model == "DUP" or hashed and set(hashed) <= set(key), "Distribution column is not key column")
    for column in columns[: len(key) or (0 if KEYLESS in properties else 1)]:
        require(column.kind not in ("float", "double", "string", "json"), f"{column.kind} can not be a key column")
        require(model != "PRI" or not column.is_nullable, "primary key column cannot be nullable")
        require(model != "PRI" or column.kind not in ("decimal", "char"), "primary key column type not supported")
    return Table(columns, model, key, layout_text)
