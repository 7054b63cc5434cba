"""SQL Server's types: their names, their TYPE_INFO, and the PostgreSQL types that hold them."""

import re
import struct
from dataclasses import dataclass

from .packets import Reader, counted

MAX = -1
DEFAULT_COLLATION = "SQL_Latin1_General_CP1_CI_AS"
# By a part of the name: the bytes in TYPE_INFO, Python's codec and PostgreSQL's encoding.
CODE_PAGES = {
    "utf8": (bytes.fromhex("0904d02400"), "utf-8", "UTF8"),
    "chinese_prc": (bytes.fromhex("0408d00000"), "gbk", "GBK"),
    "": (bytes.fromhex("0904d00034"), "cp1252", "WIN1252"),
}
# The code in a nullable column, the code in any other, and the width.
FIXED = {
    "tinyint": (0x26, 0x30, 1),
    "smallint": (0x26, 0x34, 2),
    "int": (0x26, 0x38, 4),
    "bigint": (0x26, 0x7F, 8),
    "bit": (0x68, 0x32, 1),
    "real": (0x6D, 0x3B, 4),
    "float": (0x6D, 0x3E, 8),
    "smallmoney": (0x6E, 0x7A, 4),
    "money": (0x6E, 0x3C, 8),
    "smalldatetime": (0x6F, 0x3A, 4),
    "datetime": (0x6F, 0x3D, 8),
    "uniqueidentifier": (0x24, 0x24, 16),
}
DIGITS = {
    "bit": (1, 0), "tinyint": (3, 0), "smallint": (5, 0), "int": (10, 0), "bigint": (19, 0), "real": (24, 0),
    "float": (53, 0), "smallmoney": (10, 4), "money": (19, 4), "date": (10, 0), "smalldatetime": (16, 0),
    "datetime": (23, 3),
}  # fmt: skip
SCALED = {"time": 0x29, "datetime2": 0x2A, "datetimeoffset": 0x2B}
DECIMALS = {"decimal": 0x6A, "numeric": 0x6C}
SIZED = {"varbinary": 0xA5, "varchar": 0xA7, "binary": 0xAD, "char": 0xAF, "nvarchar": 0xE7, "nchar": 0xEF}
LEGACY = {"image": 0x22, "text": 0x23, "ntext": 0x63}
CODES = {"date": 0x28, "xml": 0xF1, "timestamp": 0xAD, **SCALED, **DECIMALS, **SIZED, **LEGACY}
SYNONYMS = {"integer": "int", "rowversion": "timestamp", "sysname": "nvarchar(128)", "dec": "decimal"}
# What PostgreSQL calls the types that need no domain, and those of expressions.
FROM_POSTGRESQL = {
    "integer": "int",
    "oid": "int",
    "boolean": "bit",
    "double precision": "float",
    "numeric": "decimal(38,10)",
    "bytea": "varbinary(max)",
    "uuid": "uniqueidentifier",
    "timestamp without time zone": "datetime",
    "timestamp with time zone": "datetimeoffset(7)",
    "moment": "datetime2(7)",
    "name": "nvarchar(128)",
    "text": "nvarchar(max)",
    "character": "nvarchar(max)",
    "character varying": "nvarchar(max)",
}
NATIVE = {"smallint": "smallint", "int": "int", "bigint": "bigint", "real": "real", "float": "float8"}
DOMAINS = {
    "tinyint": "smallint CHECK (VALUE BETWEEN 0 AND 255)",
    "bit": "smallint CHECK (VALUE IN (0, 1))",
    "smallmoney": "numeric(10,4) CHECK (VALUE BETWEEN -214748.3648 AND 214748.3647)",
    "money": "numeric(19,4) CHECK (VALUE BETWEEN -922337203685477.5808 AND 922337203685477.5807)",
    "smalldatetime": "timestamp(0) CHECK (VALUE BETWEEN '1900-01-01' AND '2079-06-06 23:59')",
    "datetime": "timestamp(3) CHECK (VALUE BETWEEN '1753-01-01' AND '9999-12-31 23:59:59.997')",
    "date": "pg_catalog.date CHECK (VALUE BETWEEN '0001-01-01' AND '9999-12-31')",
    "uniqueidentifier": "uuid",
    "xml": "pg_catalog.text CHECK (xml_is_well_formed_content(VALUE))",
    "timestamp": "bytea DEFAULT int8send(nextval('sys.row_versions'))",
}


@dataclass(frozen=True)
class Type:
    name: str
    # The length, or the precision of a decimal.
    size: int = 0
    scale: int = 0
    collation: str = ""

    @staticmethod
    def parse(text: str) -> "Type":
        """Such as `decimal(10,2)`, or `varchar(8) Chinese_PRC_CI_AS`."""
        spelled, _, collation = text.partition(" ")
        name, *sizes = re.findall(r"\w+", SYNONYMS.get(spelled.lower(), spelled.lower()))
        numbers = [MAX if size == "max" else int(size) for size in sizes]
        if name in DECIMALS:
            return Type(name, numbers[0] if numbers else 18, sum(numbers[1:]))
        if name in SCALED:
            return Type(name, 0, numbers[0] if numbers else 7)
        if name in SIZED:
            return Type(name, numbers[0] if numbers else 1, 0, collation)
        if name == "float" and numbers and numbers[0] <= 24:
            return Type("real")
        if name not in FIXED and name not in CODES:
            raise ValueError(f"the stand-in has no type {text}")
        return Type(name, 8 if name == "timestamp" else 0, 0, collation)

    def __str__(self) -> str:
        if self.name in DECIMALS:
            return f"{self.name}({self.size},{self.scale})"
        if self.name in SIZED:
            return f"{self.name}({'max' if self.size == MAX else self.size})"
        return f"{self.name}({self.scale})" if self.name in SCALED else self.name

    @property
    def is_text(self) -> bool:
        return self.name.endswith(("char", "text"))

    @property
    def is_binary(self) -> bool:
        return self.name in ("binary", "varbinary", "image", "timestamp")

    @property
    def is_wide(self) -> bool:
        return self.name in ("nchar", "nvarchar", "ntext", "xml")

    @property
    def code_page(self) -> tuple[bytes, str, str]:
        return next(page for part, page in CODE_PAGES.items() if part in self.collation.lower())

    @property
    def digits(self) -> tuple[int, int]:
        """The precision and the scale, as `sys.columns` has them."""
        if self.name in SCALED:
            return {"time": 8, "datetime2": 19, "datetimeoffset": 26}[self.name] + self.scale + (
                self.scale > 0
            ), self.scale
        return (self.size, self.scale) if self.name in DECIMALS else DIGITS.get(self.name, (0, 0))

    @property
    def max_length(self) -> int:
        """In bytes, as `sys.columns` has it."""
        if self.name in FIXED:
            return FIXED[self.name][2]
        if self.name in DECIMALS:
            return 5 + 4 * sum(self.size > limit for limit in (9, 19, 28))
        if self.name in SCALED:
            return 3 + (self.scale > 2) + (self.scale > 4) + {"time": 0, "datetime2": 3, "datetimeoffset": 5}[self.name]
        if self.size > 0:
            return self.size * (2 if self.is_wide else 1)
        return 3 if self.name == "date" else 16 if self.name in LEGACY else MAX

    def definition(self) -> str:
        """What follows `CREATE DOMAIN name AS`."""
        if self.name in DECIMALS:
            return f"pg_catalog.numeric({self.size},{self.scale})"
        if self.name in SCALED:
            return "sys.moment CHECK (sys.seconds(VALUE) IS NOT NULL OR VALUE IS NULL)"
        if self.is_binary and self.name != "timestamp":
            return f"bytea CONSTRAINT too_long CHECK (length(VALUE) <= {self.size})" if self.size > 0 else "bytea"
        if not self.is_text:
            return DOMAINS[self.name]
        order = "sys.caseless" if "_ci_" in (self.collation or DEFAULT_COLLATION).lower() else '"C"'
        length = "sys.utf16_length(VALUE)" if self.is_wide else f"length(convert_to(VALUE, '{self.code_page[2]}'))"
        base, limit = (f"varchar({self.size})", self.size) if self.size > 0 else ("pg_catalog.text", 2**31)
        return f"{base} COLLATE {order} CONSTRAINT too_long CHECK ({length} <= {limit})"

    def info(self, is_nullable: bool) -> bytes:
        """TYPE_INFO, with the table's name that follows it for the legacy types."""
        if self.name in FIXED:
            nullable, fixed, width = FIXED[self.name]
            return bytes([nullable, width] if is_nullable or nullable == fixed else [fixed])
        code, collation = bytes([CODES[self.name]]), self.code_page[0] if self.is_text else b""
        if self.name in DECIMALS:
            return code + bytes([17, self.size, self.scale])
        if self.name in LEGACY:
            return code + struct.pack("<i", 2**31 - 2) + collation + b"\1" + counted("table", 2)
        if self.size:
            return code + struct.pack("<h", self.max_length) + collation
        return code if self.name == "date" else code + bytes([self.scale])


def read_info(reader: Reader) -> tuple[Type, bool]:
    """A client's TYPE_INFO, and whether its values say how long they are."""
    code = reader.number(1)
    if any(code == nullable for nullable, _, _ in FIXED.values()):
        width = reader.number(1)
        return next(Type(name) for name, info in FIXED.items() if (info[0], info[2]) == (code, width)), True
    for name, (_, fixed, _) in FIXED.items():
        if code == fixed:
            return Type(name), False
    name = {code: name for name, code in CODES.items()}[code]
    if name in DECIMALS:
        return Type(name, *reader.take(3)[1:]), True
    if name in SCALED or name == "xml":
        return Type(name, 0, reader.number(1)), True
    if name == "date":
        return Type(name), True
    size = int.from_bytes(reader.take(4 if name in LEGACY else 2), "little", signed=True)
    sent = reader.take(5) if Type(name).is_text else b""
    collation = next((part for part, page in CODE_PAGES.items() if page[0] == sent), "")
    size = 0 if name in LEGACY else size // 2 if Type(name).is_wide else size
    return Type(name, size, 0, collation), True
