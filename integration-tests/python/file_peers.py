"""Drover's peers on the benchmark's file routes, each with two threads. Files are in the folder given last."""

import importlib.resources
import sys
from typing import Any


def duckdb_on(url: str) -> Any:
    import duckdb

    connection = duckdb.connect(config={"threads": 2, "autoinstall_known_extensions": False})
    package = importlib.resources.files("duckdb_extension_postgres_scanner")
    extension = package / "extensions" / f"v{duckdb.__version__}" / "postgres_scanner.duckdb_extension"
    connection.execute(
        f"load '{extension}'; attach '{url}' as pg (type postgres); set preserve_insertion_order = false"
    )
    return connection


def main(task: str, url: str, table: str, folder: str) -> None:
    if task in ("duckdb-csv", "duckdb-parquet"):
        options = "csv, header false" if task == "duckdb-csv" else "parquet"
        duckdb_on(url).execute(f"copy pg.{table} to '{folder}/duckdb' (format {options})")
    elif task == "duckdb-partitions":
        duckdb_on(url).execute(f"copy pg.{table} to '{folder}' (format parquet, partition_by dt)")
    elif task == "duckdb-load":
        duckdb_on(url).execute(f"insert into pg.{table} select * from read_parquet('{folder}/*')")
    elif task == "connectorx":
        import connectorx
        from pyarrow import parquet

        rows = connectorx.read_sql(
            url, f"select * from {table}", return_type="arrow", partition_on="id", partition_num=2
        )
        parquet.write_table(rows, f"{folder}/connectorx")
    else:
        raise SystemExit(f"unknown task {task}")


if __name__ == "__main__":
    main(*sys.argv[1:])
