"""Runs batches through Microsoft's client: one JSON string a line in, one JSON answer a line out.

Usage: sqlserver_client.py HOST PORT DATABASE USER PASSWORD
"""

import json
import sys
from decimal import Decimal

import mssql_python


def shown(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return "0x" + value.hex()
    if isinstance(value, Decimal):
        return format(value, "f")
    return str(int(value) if isinstance(value, bool) else value)


def run(cursor: mssql_python.Cursor, batch: str) -> str:
    cursor.execute(batch, use_prepare=False)
    rows = []
    while True:
        if cursor.description:
            rows += cursor.fetchall()
        if not cursor.nextset():
            return "\n".join("|".join(map(shown, row)) for row in rows)


host, port, database, user, password = sys.argv[1:]
address = f"Server={host},{port};Database={database};UID={user};PWD={password};Encrypt=yes;TrustServerCertificate=yes"
connection = mssql_python.connect(address, autocommit=True)
for line in sys.stdin:
    try:
        with connection.cursor() as cursor:
            answer = {"Ok": run(cursor, json.loads(line))}
    except mssql_python.Error as error:
        answer = {"Err": str(error)}
    print(json.dumps(answer), flush=True)
