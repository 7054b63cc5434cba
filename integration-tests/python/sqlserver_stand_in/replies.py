"""The tokens that a server sends."""

import struct
from typing import NamedTuple

from .datatypes import Type
from .packets import VERSION, counted
from .values import write_value

DONE, DONE_PROCEDURE, DONE_IN_PROCEDURE = 0xFD, 0xFE, 0xFF
MORE, ERROR, COUNT, ATTENTION_SEEN = 0x01, 0x02, 0x10, 0x20
DATABASE, PACKET_SIZE, COLLATION, BEGIN, COMMIT, ROLLBACK = 1, 4, 7, 8, 9, 10
SELECT = 0xC1

Row = list[str | None]


class Column(NamedTuple):
    name: str
    type: Type
    is_nullable: bool = True
    is_identity: bool = False
    is_computed: bool = False


class Failure(Exception):
    """An error with SQL Server's number."""

    def __init__(self, number: int, message: str, severity: int = 16) -> None:
        super().__init__(message)
        self.number, self.severity = number, severity


class Reply:
    def __init__(self) -> None:
        self.data = bytearray()
        self.done_token = DONE
        self.last_done = -1

    def _sized(self, token: int, body: bytes) -> None:
        self.data += struct.pack("<BH", token, len(body)) + body

    def login_accepted(self) -> None:
        self._sized(0xAD, b"\1\x74\0\0\4" + counted("Microsoft SQL Server") + VERSION)

    def change(self, kind: int, new: str | bytes, old: str | bytes) -> None:
        values = (counted(value) if isinstance(value, str) else bytes([len(value)]) + value for value in (new, old))
        self._sized(0xE3, bytes([kind]) + b"".join(values))

    def error(self, failure: Failure) -> None:
        head = struct.pack("<IBB", failure.number, 1, failure.severity)
        self._sized(0xAA, head + counted(str(failure)[:2000], 2) + counted("STANDIN") + counted("") + b"\1\0\0\0")
        self.done(ERROR)

    def rows(self, columns: list[Column], rows: list[Row]) -> None:
        data = bytearray(struct.pack("<BH", 0x81, len(columns)))
        for column in columns:
            is_updatable = not (column.is_identity or column.is_computed or column.type.name == "timestamp")
            flags = column.is_nullable | is_updatable << 3 | column.is_identity << 4 | column.is_computed << 5
            data += struct.pack("<IH", 0x50 if column.type.name == "timestamp" else 0, flags)
            data += column.type.info(column.is_nullable) + counted(column.name)
        for row in rows:
            nulls = sum(1 << place for place, value in enumerate(row) if value is None)
            data += b"\xd2" + nulls.to_bytes((len(row) + 7) // 8, "little") if nulls else b"\xd1"
            for column, value in zip(columns, row):
                if value is not None:
                    data += write_value(column.type, column.is_nullable, value)
        self.data += data

    def done(self, status: int = 0, count: int = 0, command: int = 0) -> None:
        self.last_done = len(self.data)
        self.data += struct.pack("<BHHQ", self.done_token, status | MORE, command, count)

    def returned(self, handle: int | None) -> None:
        """Ends a remote procedure call."""
        self.data += b"\x79" + bytes(4)
        if handle is not None:
            self.data += struct.pack("<BHBBIHBBBi", 0xAC, 0, 0, 1, 0, 0, 0x26, 4, 4, handle)
        self.done_token = DONE_PROCEDURE
        self.done()

    def finish(self) -> bytes:
        if self.last_done < 0 or self.last_done + 13 != len(self.data):
            self.done()
        self.data[self.last_done + 1] &= ~MORE
        return bytes(self.data)
