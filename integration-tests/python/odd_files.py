"""Writes files that are damaged, that unpack to far more than their size, or whose footers need heeding.

Usage: odd_files.py KIND FOLDER
"""

import bz2
import datetime
import decimal
import gzip
import os
import struct
import sys
import zipfile
import zlib
from pathlib import Path

import pyarrow as pa
from pyarrow import orc, parquet

MIB = 1 << 20


def varint(number: int) -> bytes:
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def save(name: str, contents: bytes) -> None:
    Path(name).write_bytes(contents)


def parquet_around(footer: bytes, length: int | None = None) -> bytes:
    return b"PAR1" + footer + struct.pack("<I", length or len(footer)) + b"PAR1"


def field(number: int, value: int | bytes) -> bytes:
    """One field of a protocol buffer."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def orc_around(footer: bytes, codec: int = 0, block: int = 1 << 18, stripes: bytes = b"", more: bytes = b"") -> bytes:
    script = field(1, len(footer)) + field(2, codec) + field(3, block) + more
    return b"ORC" + stripes + footer + script + bytes([len(script)])


def orc_of_streams(kind: bytes, data: bytes, secondary: bytes, zone: str = "UTC", script: bytes = b"") -> bytes:
    """A file as Java writes it, with one value. `script` is added to its postscript."""
    streams = field(1, field(1, 1) + field(2, 1) + field(3, len(data)))
    streams += field(1, field(1, 5) + field(2, 1) + field(3, len(secondary)))
    stripe_footer = streams + field(2, field(1, 0)) * 2 + field(3, zone.encode())
    stripe = field(1, 3) + field(3, len(data + secondary)) + field(4, len(stripe_footer)) + field(5, 1)
    row = field(1, 12) + field(2, 1) + field(3, b"a")
    footer = field(3, stripe) + field(4, row) + field(4, kind)
    return orc_around(footer, stripes=data + secondary + stripe_footer, more=script)


def orc_of_one(kind: bytes, number: int, zone: str) -> bytes:
    """The value is a whole number, or a timestamp of so many seconds since 2015."""
    return orc_of_streams(kind, b"\xff" + varint(2 * number), b"\xff\0", zone)


def bombs() -> None:
    commas = b"," * MIB
    save("commas.csv", commas + b"\n")
    save("commas.gzip", gzip.compress(commas) * 48)
    save("commas.bzip2", bz2.compress(commas) * 48)
    save("later.gzip", gzip.compress(b"a,b\n" * 1000) + gzip.compress(commas) * 48)
    save("blank.gzip", gzip.compress(b" " * 1023 + b"\n") + gzip.compress((b" " * 1023 + b"\n") * 1024) * 1000)
    save("header.gzip", gzip.compress(b"x" * MIB) * 1000)
    save("line.gzip", gzip.compress(b"a\n" * 1000) + gzip.compress(b"x" * MIB) * 1000)
    save("chunk.hadoop-snappy", struct.pack(">II", 250 * MIB, 5) + varint(250 * MIB) + b"\0")
    with zipfile.ZipFile("commas.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", commas * 8)

    wide = pa.table({f"c{place}": pa.array([], pa.int8()) for place in range(16_385)})
    parquet.write_table(wide, "wide.parquet", store_schema=False)
    orc.write_table(wide, "wide.orc")
    group = b"\x35\x02\x18\x01g\x15\x02\0"
    save("deep.parquet", parquet_around(b"\x15\x02\x19\xfc" + varint(100_000) + group * 100_000 + b"\0"))
    save("groups.parquet", parquet_around(b"\x15\x02\x39\xfc" + varint(2**31 - 1) + b"\0"))
    with open("footer.parquet", "wb") as file:
        file.seek(1000 * MIB)
        file.write(parquet_around(b"", 1000 * MIB))
    # The page's header, after the four bytes of PAR1, holds its kind and then its unpacked size in four bytes.
    texts = pa.table({"text": ["x" * 2 * MIB]})
    parquet.write_table(texts, "page.parquet", use_dictionary=False, write_statistics=False)
    page = Path("page.parquet").read_bytes()
    save("page.parquet", page[:7] + varint(2 * 2000 * MIB) + page[11:])
    repeats = pa.DictionaryArray.from_arrays(pa.array([0] * 600, pa.int32()), ["x" * MIB])
    parquet.write_table(pa.table({"text": repeats}), "repeats.parquet", store_schema=False, compression="zstd")

    def block(contents: bytes) -> bytes:
        return struct.pack("<I", 2 * len(contents))[:3] + contents

    packer = zlib.compressobj(wbits=-15)
    zeros = packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    save("footer.orc", orc_around(block(zeros * 1000 + packer.flush()), codec=1))
    save("snappy.orc", orc_around(block(varint(4000 * MIB) + b"\0"), codec=2))
    save("block.orc", orc_around(block(b"\0"), codec=4, block=1 << 40))
    row, own_list = field(1, 12) + field(2, 1) + field(3, b"a"), field(1, 10) + field(2, 1)
    save("cycle.orc", orc_around(field(4, row) + field(4, own_list)))


def meanings() -> None:
    spans = [datetime.timedelta(days=1, microseconds=500_000), datetime.timedelta(seconds=-61), None]
    parquet.write_table(pa.table({"span": spans}), "duration.parquet")
    days = pa.array([2**31 - 1, -(2**31 - 1), 0, None], pa.int32()).cast(pa.date32())
    times = pa.array([2**63 - 1, -(2**63 - 1), 0, None]).cast(pa.timestamp("us"))
    parquet.write_table(pa.table({"day": days, "moment": times}), "infinity.parquet")
    lists = pa.table({"moments": pa.array([[1_000_000_123, None], None], pa.list_(pa.timestamp("ns")))})
    parquet.write_table(lists, "lists.parquet", use_deprecated_int96_timestamps=True)
    orc.write_table(lists, "lists.orc")
    summer_noon = int((datetime.datetime(2150, 7, 1, 12) - datetime.datetime(2015, 1, 1)).total_seconds())
    save("offset.orc", orc_of_one(field(1, 9), summer_noon, "GMT+08:00"))
    save("summer.orc", orc_of_one(field(1, 9), summer_noon - 3600, "America/Los_Angeles"))
    save("nowhere.orc", orc_of_one(field(1, 9), 0, "Mars/Olympus"))
    note = field(7, field(1, b"spark.sql.catalyst.type") + field(2, b"timestamp_ntz"))
    save("ntz.orc", orc_of_one(field(1, 4) + note, 1_500_000, "UTC"))
    save("unsized.orc", orc_of_streams(field(1, 14), varint(2 * 12345678), b"\xff" + varint(2 * 7)))
    # One value of eight bits in a run of version 2, though the stripe names version 1.
    short, draft = field(1, 14) + field(5, 4) + field(6, 2), field(4, 1) + field(4, 9999)
    save("draft.orc", orc_of_streams(short, bytes([0x4E, 0, 2 * 123]), b"", script=draft))
    variants = pa.UnionArray.from_sparse(pa.array([1, 0], pa.int8()), [pa.array([None, 7]), pa.array(["a", None])])
    orc.write_table(pa.table({"either": variants}), "union.orc")
    marked = pa.table({"text": ["\\N", "kept"]})
    parquet.write_table(marked, "marked.parquet")
    orc.write_table(marked, "marked.orc")

    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False, "store_schema": False}
    parquet.write_table(marked, "checksum.parquet", write_page_checksum=True, **plain)
    save("checksum.parquet", Path("checksum.parquet").read_bytes().replace(b"kept", b"lost"))
    # The file's count of rows is the field before its list of row groups.
    parquet.write_table(marked, "uncounted.parquet", **plain)
    counted = Path("uncounted.parquet").read_bytes()
    assert counted.count(b"\x16\x04\x19\x1c\x19") == 1
    save("uncounted.parquet", counted.replace(b"\x16\x04\x19\x1c\x19", b"\x16\x00\x19\x1c\x19"))

    os.mkdir("drift")
    first = {"id": pa.array([1], pa.int16()), "price": [decimal.Decimal("1.5")], "note": pa.nulls(1)}
    second = {"note": [7], "PRICE": [decimal.Decimal("12.345")], "id": [2**40]}
    parquet.write_table(pa.table(first), "drift/1.parquet")
    parquet.write_table(pa.table(second), "drift/2.parquet")


def times() -> None:
    nanoseconds = pa.timestamp("ns")
    fine, coarse = pa.array([10**9, 10**9 + 123], nanoseconds), pa.array([10**9 + 1000, 2 * 10**9], nanoseconds)
    table = pa.table({"id": [1, 2], "fine": fine, "coarse": coarse})
    parquet.write_table(table, "nanos.parquet")
    parquet.write_table(table, "int96.parquet", use_deprecated_int96_timestamps=True)
    orc.write_table(table, "nanos.orc")
    orc.write_table(pa.table({"moments": pa.ListArray.from_arrays([0, 2], fine)}), "list.orc")
    os.mkdir("mixed")
    parquet.write_table(table[:1], "mixed/1.parquet", coerce_timestamps="us")
    parquet.write_table(table[1:], "mixed/2.parquet", use_deprecated_int96_timestamps=True)


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    {"bombs": bombs, "meanings": meanings, "times": times}[sys.argv[1]]()
