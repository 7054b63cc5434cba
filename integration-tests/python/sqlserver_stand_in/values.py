"""Values, between their bytes in TDS and their text in PostgreSQL."""

import re
import struct
from datetime import date
from decimal import ROUND_HALF_UP, Decimal, DefaultContext
from uuid import UUID

from .datatypes import DECIMALS, FIXED, LEGACY, MAX, SCALED, Type
from .packets import Reader, utf16

DefaultContext.prec = 80
DAY = 86400
DAY_OF_1900 = date(1900, 1, 1).toordinal() - 1
LAYOUTS = {"tinyint": "<B", "bit": "<B", "smallint": "<h", "int": "<i", "bigint": "<q", "real": "<f", "float": "<d"}
MOMENT = re.compile(r"(?:(\d{4})-?(\d\d)-?(\d\d))?[ T]?(?:(\d\d):(\d\d)(?::([\d.]+))?)? ?(?:([+-])(\d\d):?(\d\d)?|Z)?")


def _units(number: Decimal, per_one: int) -> int:
    return int((number * per_one).to_integral_value(ROUND_HALF_UP))


def _encode_moment(kind: Type, text: str) -> bytes:
    parts = MOMENT.fullmatch(text)
    if not parts:
        raise ValueError(f"the stand-in cannot read the time {text!r}")
    year, month, day, hour, minute, second, sign, zone_hours, zone_minutes = parts.groups("0")
    days = date(int(year), int(month), int(day)).toordinal() - 1 if int(year) else DAY_OF_1900
    offset = (int(zone_hours) * 60 + int(zone_minutes)) * (-1 if sign == "-" else 1)
    minutes = int(hour) * 60 + int(minute) - (offset if kind.name == "datetimeoffset" else 0)
    seconds = days * DAY + minutes * 60 + Decimal(second)
    if kind.name == "date":
        return days.to_bytes(3, "little")
    if kind.name == "smalldatetime":
        return struct.pack("<HH", *divmod(int(seconds + 30) // 60 - DAY_OF_1900 * 1440, 1440))
    if kind.name == "datetime":
        return struct.pack("<iI", *divmod(_units(seconds, 300) - DAY_OF_1900 * DAY * 300, DAY * 300))
    days, ticks = divmod(_units(seconds, 10**kind.scale), DAY * 10**kind.scale)
    time = ticks.to_bytes(Type("time", 0, kind.scale).max_length, "little")
    return (time + days.to_bytes(3, "little") + struct.pack("<h", offset))[: kind.max_length]


def _decode_moment(kind: Type, data: bytes) -> str:
    scale, offset = kind.scale, 0
    if kind.name == "date":
        return str(date.fromordinal(int.from_bytes(data, "little") + 1))
    if kind.name == "smalldatetime":
        days, minutes = struct.unpack("<HH", data)
        days, ticks = days + DAY_OF_1900, minutes * 60
    elif kind.name == "datetime":
        days, ticks = struct.unpack("<iI", data)
        days, ticks, scale = days + DAY_OF_1900, round(ticks * 10 / 3), 3
    else:
        width = Type("time", 0, scale).max_length
        ticks, days = int.from_bytes(data[:width], "little"), int.from_bytes(data[width : width + 3], "little")
        offset = int.from_bytes(data[width + 3 :], "little", signed=True)
    seconds, fraction = divmod(ticks, 10**scale)
    if seconds >= DAY:
        raise ValueError("a time is past the end of its day")
    days, seconds = divmod(days * DAY + seconds + offset * 60, DAY)
    time = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}" + f".{fraction:0{scale}}" * (scale > 0)
    zone = f" {'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}" * (
        kind.name == "datetimeoffset"
    )
    return time if kind.name == "time" else f"{date.fromordinal(days + 1)} {time}{zone}"


def _encode(kind: Type, text: str) -> bytes:
    if kind.name in LAYOUTS:
        text = {"t": "1", "f": "0"}.get(text, text)
        return struct.pack(LAYOUTS[kind.name], float(text) if kind.name in ("real", "float") else int(text))
    if kind.name in DECIMALS:
        units = _units(Decimal(text), 10**kind.scale)
        return bytes([units >= 0]) + abs(units).to_bytes(kind.max_length - 1, "little")
    if kind.name.endswith("money"):
        data = _units(Decimal(text), 10000).to_bytes(kind.max_length, "little", signed=True)
        return data[4:] + data[:4]
    if kind.name == "uniqueidentifier":
        return UUID(text).bytes_le
    if kind.is_binary:
        return bytes.fromhex(text[2:]).ljust(kind.size if kind.name == "binary" else 0, b"\0")
    if kind.is_wide:
        return utf16(text + " " * (kind.size - len(utf16(text)) // 2 if kind.name == "nchar" else 0))
    if kind.is_text:
        return text.encode(kind.code_page[1], "replace").ljust(kind.size if kind.name == "char" else 0)
    return _encode_moment(kind, text)


def _decode(kind: Type, data: bytes) -> str:
    if kind.name in LAYOUTS:
        text = str(struct.unpack(LAYOUTS[kind.name], data)[0])
        if text.endswith(("nan", "inf")):
            raise ValueError(f"{text} is not a valid {kind}")
        return text
    if kind.name in DECIMALS:
        return format(Decimal(int.from_bytes(data[1:], "little") * (1 if data[0] else -1)).scaleb(-kind.scale), "f")
    if kind.name.endswith("money"):
        return format(Decimal(int.from_bytes(data[4:] + data[:4], "little", signed=True)).scaleb(-4), "f")
    if kind.name == "uniqueidentifier":
        return str(UUID(bytes_le=data))
    if kind.is_binary:
        return "\\x" + data.hex()
    if kind.is_wide or kind.is_text:
        return data.decode("utf-16-le" if kind.is_wide else kind.code_page[1])
    return _decode_moment(kind, data)


def _is_chunked(kind: Type) -> bool:
    return kind.size == MAX or kind.name == "xml"


def _length_width(kind: Type) -> int:
    return 1 if kind.name in (*FIXED, *DECIMALS, *SCALED, "date") else 2


def write_value(kind: Type, is_nullable: bool, text: str) -> bytes:
    """Not for a null, which a row's bitmap tells."""
    data = _encode(kind, text)
    if _is_chunked(kind):
        chunks = (data[start : start + 8000] for start in range(0, len(data), 8000))
        return struct.pack("<Q", len(data)) + b"".join(struct.pack("<I", len(c)) + c for c in chunks) + bytes(4)
    if kind.name in LEGACY:
        return b"\x10" + bytes(16 + 8) + struct.pack("<I", len(data)) + data
    if not is_nullable and kind.name in FIXED and kind.name != "uniqueidentifier":
        return data
    return len(data).to_bytes(_length_width(kind), "little") + data


def read_value(reader: Reader, kind: Type, has_length: bool, in_row: bool) -> str | None:
    if not has_length:
        return _decode(kind, reader.take(kind.max_length))
    if _is_chunked(kind):
        if reader.number(8) == 2**64 - 1:
            return None
        return _decode(kind, b"".join(iter(lambda: reader.take(reader.number(4)), b"")))
    if kind.name in LEGACY and in_row:
        if not reader.take(reader.number(1)):
            return None
        reader.take(8)
    width = 4 if kind.name in LEGACY else _length_width(kind)
    length = reader.number(width)
    return None if length == (0 if width == 1 else 256**width - 1) else _decode(kind, reader.take(length))
