"""Delta tables with features that `deltalake` reads but does not write: deletion vectors and column mapping."""

import json
import struct
import uuid
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def z85(data: bytes) -> str:
    words = struct.unpack(f">{len(data) // 4}I", data)
    return "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def bitmap(rows: list[int]) -> bytes:
    """A portable roaring bitmap of sorted rows, of which no 65,536 hold more than 4,096."""
    blocks = {high: [row & 0xFFFF for row in rows if row >> 16 == high] for high in sorted({row >> 16 for row in rows})}
    head = struct.pack("<II", 12346, len(blocks))
    head += b"".join(struct.pack("<HH", high, len(lows) - 1) for high, lows in blocks.items())
    offsets, body = b"", b""
    for lows in blocks.values():
        offsets += struct.pack("<I", len(head) + 4 * len(blocks) + len(body))
        body += struct.pack(f"<{len(lows)}H", *lows)
    return struct.pack("<IQI", 1681511377, 1, 0) + head + offsets + body


def commit(table: Path, version: int, actions: list[dict[str, Any]]) -> None:
    (table / "_delta_log").mkdir(exist_ok=True)
    (table / f"_delta_log/{version:020}.json").write_text("".join(json.dumps(action) + "\n" for action in actions))


def created(feature: str, fields: list[Any], settings: dict[str, str], partitions: list[str]) -> list[dict[str, Any]]:
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": [feature], "writerFeatures": [feature]}
    metadata = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": partitions,
        "configuration": settings,
    }
    return [{"protocol": protocol}, {"metaData": metadata}]


def added(table: Path, rows: pa.Table, values: dict[str, str], **options: Any) -> dict[str, Any]:
    table.mkdir()
    parquet.write_table(rows, table / "a b.parquet", **options)
    return {
        "path": "a%20b.parquet",
        "size": (table / "a b.parquet").stat().st_size,
        "partitionValues": values,
        "modificationTime": 0,
        "dataChange": True,
        "stats": json.dumps({"numRecords": len(rows)}),
    }


def with_deleted_rows(table: Path, count: int, deleted: list[int]) -> None:
    """Version 0 has the ids below `count` in two large row groups, and version 1 lacks the deleted ones."""
    plain = {"compression": "none", "use_dictionary": False, "row_group_size": count // 2}
    file = added(table, pa.table({"id": range(count)}), {}, **plain)
    fields = [{"name": "id", "type": "long", "nullable": True, "metadata": {}}]
    commit(table, 0, [*created("deletionVectors", fields, {"delta.enableDeletionVectors": "true"}, []), {"add": file}])
    name, data = uuid.uuid4(), bitmap(deleted)
    stored = struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
    (table / f"deletion_vector_{name}.bin").write_bytes(stored)
    vector = {
        "storageType": "u",
        "pathOrInlineDv": z85(name.bytes),
        "offset": 1,
        "sizeInBytes": len(data),
        "cardinality": len(deleted),
    }
    removed = {"path": file["path"], "deletionTimestamp": 1, "dataChange": True}
    commit(table, 1, [{"remove": removed}, {"add": {**file, "deletionVector": vector}}])


def with_column_mapping(table: Path) -> None:
    """Its file still has columns that were dropped, one of them under the name of a later one."""

    def field(number: int, name: str, kind: Any) -> dict[str, Any]:
        names = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
        return {"name": name, "type": kind, "nullable": True, "metadata": names}

    rows = pa.table({"col-1": [7], "note": ["dropped"], "col-3": [{"col-4": "Paris", "col-9": "dropped"}]})
    home = {"type": "struct", "fields": [field(4, "city", "string"), field(5, "zip", "string")]}
    fields = [field(1, "id", "long"), field(2, "note", "string"), field(3, "home", home), field(6, "day", "date")]
    settings = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "9"}
    file = added(table, rows, {"col-6": "2024-02-29"})
    commit(table, 0, [*created("columnMapping", fields, settings, ["day"]), {"add": file}])
