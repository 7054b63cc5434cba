"""The makers' client, clickhouse-connect, for checking the front and for racing.

Usage: clickhouse_client.py URL (query SQL | load TABLE FILE | load-frames TABLE FILE | export TABLE FILE)
"""

import sys
from urllib.parse import urlsplit

import clickhouse_connect
import pyarrow
import pyarrow.parquet as parquet

ROWS_PER_INSERT = 500_000

url, task, subject = urlsplit(sys.argv[1]), sys.argv[2], sys.argv[3]
client = clickhouse_connect.get_client(
    host=url.hostname, port=url.port, username=url.username, password=url.password, database=url.path[1:], compress=False
)
if task == "query":
    for row in client.query(subject).result_rows:
        print(*row, sep="|")
elif task == "export":
    with client.query_arrow_stream(f"SELECT * FROM {subject}", use_strings=True) as batches:
        first = next(batches)
        with parquet.ParquetWriter(sys.argv[4], first.schema) as writer:
            writer.write(first)
            for batch in batches:
                writer.write(batch)
else:
    for batch in parquet.ParquetFile(sys.argv[4]).iter_batches(ROWS_PER_INSERT):
        if task == "load":
            client.insert_arrow(subject, pyarrow.Table.from_batches([batch]))
        else:
            client.insert_df(subject, batch.to_pandas())
