"""Runs Oracle statements for the tests: one JSON string a line in, one JSON answer a line out.

Usage: oracle_client.py HOST PORT SERVICE USER PASSWORD
"""

import json
import sys

import seerdb

host, port, service, user, password = sys.argv[1:]
connection = seerdb.connect(host=host, port=int(port), service_name=service, user=user, password=password)
for line in sys.stdin:
    try:
        connection.cursor().execute(json.loads(line))
        connection.commit()
        print("null", flush=True)
    except seerdb.Error as error:
        print(json.dumps(str(error)), flush=True)
