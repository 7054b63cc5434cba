"""DuckDB loads JSON Lines into PostgreSQL. It is told the table's types, so that it spends no time on guessing them."""

import sys

from file_peers import duckdb_on


def main(url: str, table: str, file: str) -> None:
    connection = duckdb_on(url)
    types = {name: kind for name, kind, *_ in connection.execute(f"describe pg.{table}").fetchall()}
    # PostgreSQL prints bytes as \x and hex digits.
    columns = {name: "VARCHAR" if kind == "BLOB" else kind for name, kind in types.items()}
    values = ", ".join(f"unhex({name}[3:])" if kind == "BLOB" else name for name, kind in types.items())
    connection.execute(f"insert into pg.{table} select {values} from read_ndjson('{file}', columns = {columns})")


if __name__ == "__main__":
    main(*sys.argv[1:])
