"""Drover's peers on the benchmark's routes between folders, and the judge of those.

Usage: lake_peers.py TASK FROM TO
"""

import os
import sys
from typing import Any


def add_up(rows: Any) -> None:
    import pyarrow.compute as pc

    days = pc.subtract(rows["dt"].cast("date32").cast("int32"), 19723)
    lengths = pc.add(pc.utf8_length(rows["note"]), pc.utf8_length(rows["status"]))
    columns = [rows["id"], pc.multiply(rows["id"], days), rows["amount"], lengths]
    print(len(rows), *(pc.sum(column).as_py() for column in columns), sep="|", flush=True)


def main(task: str, source: str, target: str) -> None:
    if task == "duckdb-partitions":
        import duckdb

        connection = duckdb.connect(config={"threads": 2, "preserve_insertion_order": False})
        connection.execute(f"copy (from read_parquet('{source}/*')) to '{target}' (format parquet, partition_by dt)")
        return
    from pyarrow import dataset

    if task == "add-up-parquet":
        add_up(dataset.dataset(source, partitioning="hive").to_table())
        return
    from deltalake import DeltaTable, write_deltalake

    if task == "add-up-delta":
        add_up(DeltaTable(source).to_pyarrow_table())
    elif task == "deltalake-read":
        dataset.write_dataset(DeltaTable(source).to_pyarrow_dataset(), target, format="parquet")
    elif task in ("deltalake-write", "deltalake-partitions"):
        partition_by = ["dt"] if task == "deltalake-partitions" else None
        write_deltalake(target, dataset.dataset(source).scanner().to_reader(), partition_by=partition_by)
    else:
        raise SystemExit(f"unknown task {task}")
    # deltalake's threads can abort the interpreter while it shuts down.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
