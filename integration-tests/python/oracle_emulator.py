"""Starts seerdb's Mirror, which speaks Oracle's wire protocol over PostgreSQL, fitted to the tests.

Usage: oracle_emulator.py STATEMENT_LOG MIRROR_ARGUMENT...
"""

import re
import sys
from typing import Any

from seerdb.server import auth, launcher, session
from seerdb.server.backend import BackendError
from seerdb.server.backends import postgres


def make_challenge(password: bytes, **options: Any) -> Any:
    """Oracle's Rust driver computes only the 12c verifier, and the client that fills the tables only the older one."""
    if password != b"loader":
        options["verifier_type"] = auth.VFR_12C_SHA2
    return auth.make_challenge(password, **options)


session.make_challenge = make_challenge

# PostgreSQL 15 and its orafce lack one setting and one predicate, which the tests do not need.
postgres._ORAFCE_SESSION_SETTINGS = postgres._ORAFCE_SESSION_SETTINGS.split(";", 1)[1]
postgres._HELPER_FUNCTIONS_DDL = re.sub(r"\$1 IS JSON( WITH UNIQUE KEYS)?", "true", postgres._HELPER_FUNCTIONS_DDL)

AS_OF_SCN = r"FROM (SELECT * FROM \1 WHERE ora_xid(xmin) < \3) \2"
# Columns of ALL_USERS, ALL_TABLES and ALL_TAB_COLS, with their values for a user's ordinary table, and one view.
MISSING_FROM_DICTIONARY = {
    "u.oracle_maintained": "'N'",
    "t.temporary": "'N'",
    "t.secondary": "'N'",
    "t.nested": "'NO'",
    "t.dropped": "'NO'",
    "c.user_generated": "'YES'",
    "all_dependencies": """(
        SELECT upper(view_schema) AS owner, upper(view_name) AS name, 'VIEW' AS type, 'TABLE' AS referenced_type,
            upper(table_schema) AS referenced_owner, upper(table_name) AS referenced_name
        FROM information_schema.view_table_usage) dependencies""",
    "t.num_rows": "CAST(NULL AS NUMBER)",
    "t.avg_row_len": "CAST(NULL AS NUMBER)",
}

# What a server says of itself. A session can be another's, by `set_config('drover.server_host', 'second', false)`.
IDENTITY = {"SERVER_HOST": "'first'", "DBID": "md5(current_database())", "DATABASE_ROLE": "'PRIMARY'"}
OPTIONS = """(SELECT 'Real Application Clusters' AS parameter,
    coalesce(current_setting('drover.rac', true), 'FALSE') AS value) options"""

# What PostgreSQL would take, though Oracle does not.
NOT_ORACLES = re.compile(r" LIMIT \d|\) AS drover\b")

mirror_parse_fetch = session.parse_fetch


def log(line: str) -> None:
    with open(sys.argv[1], "a", encoding="utf-8") as file:
        file.write(line + "\n")


def parse_fetch(body: bytes) -> Any:
    """Logs how many rows a client asks for."""
    request = mirror_parse_fetch(body)
    log(f"-- fetch {request.fetch}")
    return request


def adapted(sql: str) -> str:
    """Logs a statement, and imitates flashback queries, which the Mirror lacks.

    An SCN is a transaction id, and a table as of it has the rows inserted before. Tables whose name
    begins with `plain` stand for those that the account has no FLASHBACK right to.
    """
    log(" ".join(sql.split()))
    sql = sql.replace("DBMS_FLASHBACK.GET_SYSTEM_CHANGE_NUMBER", "txid_snapshot_xmax(txid_current_snapshot())")
    # The Mirror does not know that a quoted name in capitals is the same as a bare one.
    sql = re.sub(r'"([A-Z_][A-Z0-9_]*)"', r"\1", sql)
    sql = sql.replace("gv$session", "(SELECT 1 AS inst_id, s.* FROM v$session s) sessions")
    sql = re.sub(r"FROM ((?:\w+\.)?(?!plain)(\w+)) AS OF SCN (\d+)", AS_OF_SCN, sql)
    for column, value in MISSING_FROM_DICTIONARY.items():
        sql = sql.replace(column, value)
    for name, usual in IDENTITY.items():
        sql = sql.replace(
            f"SYS_CONTEXT('USERENV', '{name}')", f"coalesce(current_setting('drover.{name}', true), {usual})"
        )
    sql = sql.replace("v$option", OPTIONS)
    if NOT_ORACLES.search(sql):
        raise BackendError("SQL command not properly ended", ora_code=933)
    return sql


def adapt(name: str) -> None:
    method = getattr(postgres.PostgresBackend, name)
    setattr(postgres.PostgresBackend, name, lambda backend, sql, *rest: method(backend, adapted(sql), *rest))


postgres._HELPER_FUNCTIONS_DDL += """;
    CREATE OR REPLACE FUNCTION sys.ora_xid(xid) RETURNS bigint LANGUAGE sql AS 'SELECT $1::text::bigint';
"""
for entry in ("execute", "execute_many", "parse"):
    adapt(entry)
session.parse_fetch = parse_fetch
launcher.main(sys.argv[2:])
