"""Makes the requests of Microsoft's client that are no plain batches, and prints what came of each.

Usage: sqlserver_calls.py CONNECTION_STRING [--cancel]
"""

import sys
from datetime import datetime
from decimal import Decimal

import mssql_python

connection = mssql_python.connect(sys.argv[1])
cursor = connection.cursor()
insert = "INSERT INTO calls (id, name, price, seen) VALUES (?, ?, ?, ?)"
cursor.execute(insert, 1, "漢" * 5000, Decimal("-1.25"), datetime(2024, 1, 31, 8, 0, 0, 123456))
connection.commit()
cursor.execute(insert, 2, "undone", Decimal("0"), datetime(2024, 1, 31))
connection.rollback()
connection.autocommit = True

if "--cancel" in sys.argv:
    connection.timeout = 1
    try:
        connection.cursor().execute("WAITFOR DELAY '01:00:00'")
    except mssql_python.OperationalError:
        print("cancelled")
    connection.timeout = 0
print(connection.cursor().execute("SELECT id FROM calls WHERE price = ?", Decimal("-1.25")).fetchval())
