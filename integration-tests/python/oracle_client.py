"""Runs statements through Oracle's client: one JSON string a line in, one JSON answer a line out.

Usage: oracle_client.py HOST PORT SERVICE USER PASSWORD
"""

import json
import sys
from decimal import Decimal

import oracledb


def shown(value: object) -> str | None:
    if isinstance(value, bytes):
        return "0x" + value.hex()
    if isinstance(value, Decimal):
        return format(value, "f")
    return None if value is None else str(value)


oracledb.defaults.fetch_decimals = True
oracledb.defaults.fetch_lobs = False
host, port, service, user, password = sys.argv[1:]
connection = oracledb.connect(host=host, port=int(port), service_name=service, user=user, password=password)
for line in sys.stdin:
    try:
        with connection.cursor() as cursor:
            cursor.execute(json.loads(line))
            rows = [list(map(shown, row)) for row in cursor] if cursor.description else []
        connection.commit()
        print(json.dumps({"Ok": rows}), flush=True)
    except oracledb.Error as error:
        print(json.dumps({"Err": str(error)}), flush=True)
