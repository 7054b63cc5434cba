"""Reads and writes Parquet and ORC with pyarrow, as a second opinion on Drover's files."""

import datetime
import decimal
import json
import sys
import uuid
from pathlib import Path

import pyarrow as pa
from pyarrow import orc, parquet


def as_text(value: object) -> object:
    if isinstance(value, list):
        return [as_text(item) for item in value]
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)


def read(kind: str, paths: list[str]) -> None:
    """Prints the types and rows of some files as JSON."""
    if kind == "orc":
        tables = [orc.read_table(path) for path in paths]
    else:
        tables = [parquet.read_table(path, coerce_int96_timestamp_unit="us") for path in paths]
    rows = [as_text(list(row.values())) for table in tables for row in table.to_pylist()]
    types = [f"{field.name} {field.type}" for field in tables[0].schema]
    print(json.dumps({"types": types, "rows": rows}))


def write(folder: Path) -> None:
    """Writes the same values in several forms."""
    moment = datetime.datetime(2024, 2, 29, 12, 34, 56, 789123)
    common = {
        "id": pa.array([1, 2], pa.int16()),
        "note": pa.array(["数据", None], pa.large_string()),
        "price": pa.array([decimal.Decimal("-12345678901234567890.12"), None], pa.decimal128(30, 2)),
        "day": pa.array([datetime.date(1900, 1, 1), None]),
        "moment": pa.array([moment, datetime.datetime(9999, 12, 31)], pa.timestamp("us")),
        "tags": pa.array([[1, None], []], pa.list_(pa.int32())),
    }
    table = pa.table(common)
    orc.write_table(table, folder / "zstd.orc", compression="zstd")
    parquet.write_table(table, folder / "zstd.parquet", compression="zstd", row_group_size=1)
    parquet.write_table(table, folder / "int96.parquet", use_deprecated_int96_timestamps=True)
    fine = pa.table({"moment": pa.array([1_000_000_123, -1_999_999_999], pa.timestamp("ns"))})
    orc.write_table(fine.slice(0, 1), folder / "fine.orc")
    orc.write_table(fine, folder / "early.orc")
    parquet.write_table(fine, folder / "fine.parquet", use_deprecated_int96_timestamps=True)
    rare = {
        "key": pa.array([uuid.UUID(int=1).bytes], pa.uuid()),
        "kind": pa.array(["a"]).dictionary_encode(),
        "clock": pa.array([datetime.time(1, 2, 3)], pa.time32("ms")),
        "nanos": pa.array([1_000_000_001], pa.timestamp("ns", "UTC")),
        "big": pa.array([2**64 - 1], pa.uint64()),
        "pair": pa.array([{"a": 1}]),
    }
    parquet.write_table(pa.table(rare), folder / "rare.parquet")


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]))
    else:
        read(sys.argv[1], sys.argv[2:])
