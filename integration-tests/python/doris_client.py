"""Loads JSON lines with the client of Doris's makers.

Usage: doris_client.py HOST:PORT USER PASSWORD DATABASE TABLE LINES
"""

import sys

from pydoris.doris_client import DorisClient

address, user, password, database, table, lines = sys.argv[1:]
host, port = address.rsplit(":", 1)
client = DorisClient(host, port, user, password)
client.options.set_json_format().set_auto_uuid_label()
sys.exit(0 if client.write(database, table, lines.encode()) else 1)
