"""Stream Load: the front end's redirects and label states, and the back end's loads and transactions.

A table's name asks for a fault. In `late_…` a commit takes a while to become visible. In `mute_…` it gets no answer.
In `taken_…` the first label is in use. `parted_…` has no partition for an id above 100.
"""

import base64
import json
import re
import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from .cluster import Cluster, Transaction
from .tables import NAME, Refusal, names, require

Reply = dict[str, Any]


class LabelInUse(Refusal):
    pass


class HttpServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, cluster: Cluster, back_end: tuple[str, str] | None, tls: ssl.SSLContext | None) -> None:
        """A front end has the scheme and the address of its `back_end`."""
        super().__init__(("127.0.0.1", 0), Handler)
        self.cluster, self.back_end = cluster, back_end
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class Handler(BaseHTTPRequestHandler):
    server: HttpServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def header(self, name: str) -> str:
        return self.headers.get(name, "").encode("latin-1").decode()

    def body(self) -> bytes:
        if self.header("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.header("Content-Length") or 0))
        pieces = []
        while length := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(length + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def answer(self, status: int, reply: Reply, location: str = "") -> None:
        text = json.dumps(reply).encode()
        self.send_response(status)
        if location:
            self.send_header("Location", location)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def serve(self) -> None:
        self.cluster, self.is_mute = self.server.cluster, False
        try:
            data = self.body()
        except ValueError:
            # The sender is gone, and a real back end rolls the load back.
            self.close_connection = True
            return
        login = base64.b64decode(self.header("Authorization").removeprefix("Basic ")).decode()
        if login.partition(":")[2] != self.cluster.password:
            self.answer(401, {"status": "FAILED", "msg": "Access denied"})
            return
        path = [unquote(part) for part in urlsplit(self.path).path.split("/")[2:]]
        with self.cluster.lock:
            reply = self.front_end(path) if self.server.back_end else self.back_end(path, data)
        if self.is_mute:
            self.close_connection = True
        elif reply is not None:
            self.answer(200, reply)
        elif self.server.back_end:
            scheme, address = self.server.back_end
            self.answer(307, {}, f"{scheme}://{login + '@' if self.cluster.is_doris else ''}{address}{self.path}")
        else:
            self.answer(404, {})

    do_GET = do_PUT = do_POST = serve

    def front_end(self, path: list[str]) -> Reply | None:
        """None is a redirect."""
        is_doris = self.cluster.is_doris
        if path[1:] == ["get_load_state"]:
            if path[0] not in self.cluster.databases:
                return {"status": "FAILED", "msg": f"unknown database, database={path[0]}"}
            state = self.state(path[0], parse_qs(urlsplit(self.path).query)["label"][0])
            return {"msg": "success", "code": 0, "data": state} if is_doris else {"state": state, "status": "OK"}
        if path[-1] == "_stream_load" and not self.header("Expect"):
            return {"status": "FAILED", "msg": "There is no 100-continue header"}
        if not is_doris and path in (["transaction", "commit"], ["transaction", "rollback"]):
            try:
                self.decide(self.header("db"), path[1] == "commit")
            except Refusal as refusal:
                return {"Status": "FAILED", "Message": str(refusal)}
            return {"Status": "OK", "Message": ""}
        return None

    def back_end(self, path: list[str], data: bytes) -> Reply | None:
        is_doris, is_plain = self.cluster.is_doris, path[-1] == "_stream_load"
        try:
            if is_plain and self.command == "PUT":
                return self.stream_load(path[0], path[1], data)
            if is_doris and path[1:] == ["_stream_load_2pc"] and self.command == "PUT":
                require(self.header("txn_operation") in ("commit", "abort"), "operation should be commit or abort")
                self.decide(path[0], self.header("txn_operation") == "commit")
                return {"status": "Success", "msg": "successfully."}
            if not is_doris and path[0] == "transaction" and self.command == ("PUT" if path[1] == "load" else "POST"):
                return self.transaction(path[1], data)
        except LabelInUse as refusal:
            status = "Label Already Exists" if is_plain else "LABEL_ALREADY_EXISTS"
            return {"TxnId": -1, "Status": status, "ExistingJobStatus": "RUNNING", "Message": str(refusal)}
        except Refusal as refusal:
            if path[-1] == "_stream_load_2pc":
                return {"status": "ANALYSIS_ERROR", "msg": str(refusal)}
            return {"TxnId": -1, "Status": "Fail" if is_plain else "INTERNAL_ERROR", "Message": str(refusal)}
        return None

    def stream_load(self, database: str, table: str, data: bytes) -> Reply:
        transaction = self.begin(database, table)
        self.load(transaction, data)
        # StarRocks does not know this header, and commits at once.
        waits = self.cluster.is_doris and self.header("two_phase_commit") == "true"
        reply = self.prepare(transaction, "Success", "Fail")
        if not waits and transaction.state != "ABORTED":
            self.cluster.publish(transaction)
        return reply | ({"TwoPhaseCommit": str(waits).lower()} if self.cluster.is_doris else {})

    def transaction(self, operation: str, data: bytes) -> Reply:
        if operation == "begin":
            return {"Status": "OK", "TxnId": self.begin(self.header("db"), self.header("table")).id}
        transaction = self.cluster.transactions.get((self.header("db"), self.header("label")))
        if not transaction or transaction.state != "PREPARE":
            return {"Status": "TXN_NOT_EXISTS", "Message": "Transaction not exists"}
        if operation == "prepare":
            return self.prepare(transaction, "OK", "INTERNAL_ERROR")
        require(transaction.table == f"{self.header('db')}.{self.header('table')}", "Request table not equal")
        self.load(transaction, data)
        return {"Status": "OK", "Message": ""}

    def begin(self, database: str, table: str) -> Transaction:
        transactions, name = self.cluster.transactions, f"{database}.{table}"
        label = self.header("label") or f"unnamed-{len(transactions)}"
        require(re.fullmatch(r"[-\w]{1,128}", label, re.ASCII), "Label format error")
        self.cluster.table(name)
        if table.startswith("taken_") and not any(known.table == name for known in transactions.values()):
            transactions[database, label] = Transaction(len(transactions), name)
        if (database, label) in transactions and transactions[database, label].state != "ABORTED":
            raise LabelInUse(f"Label [{label}] has already been used")
        transactions[database, label] = Transaction(len(transactions), name)
        return transactions[database, label]

    def load(self, transaction: Transaction, data: bytes) -> None:
        table, is_doris = self.cluster.table(transaction.table), self.cluster.is_doris
        require(self.header("format") == "json", "the stand-in takes only JSON")
        if is_doris:
            require(self.header("read_json_by_line") == "true", "the document must be one JSON value")
            objects = [json.loads(line) for line in data.split(b"\n") if line]
        else:
            require(self.header("strip_outer_array") == "true", "The value is array type in json document stream")
            objects = json.loads(data)
        require(re.fullmatch(rf"({NAME}(,{NAME})*)?", self.header("columns")), "Syntax error in the columns header")
        columns, sign = (
            {column.name: column for column in table.columns},
            "__DORIS_DELETE_SIGN__" if is_doris else "__op",
        )
        listed = names(self.header("columns")) or list(columns)
        require(sign not in listed or table.is_keyed(), f"Unknown column {sign}")
        transaction.is_partial = self.header("partial_columns" if is_doris else "partial_update") == "true"
        for given in objects:
            try:
                # A listed name that the table lacks is read and dropped.
                row = {name: columns[name].stored(given.get(name), is_doris) for name in listed if name in columns}
                if ".parted_" in transaction.table and row["id"] > 100:
                    raise ValueError("no partition for this tuple")
                transaction.rows.append(row | {"": sign in listed and int(given[sign]) == 1})
            except (ValueError, ArithmeticError) as error:
                transaction.filtered.append(str(error))

    def prepare(self, transaction: Transaction, success: str, failure: str) -> Reply:
        reply: Reply = {"TxnId": transaction.id, "NumberLoadedRows": len(transaction.rows)}
        if transaction.filtered and not float(self.header("max_filter_ratio") or 0):
            transaction.state = "ABORTED"
            listing = f"http://127.0.0.1:{self.server.server_address[1]}/api/_load_error_log?file={transaction.id}"
            return reply | {"Status": failure, "Message": "too many filtered rows", "ErrorURL": listing}
        transaction.state = "PRECOMMITTED" if self.cluster.is_doris else "PREPARED"
        return reply | {"Status": success, "Message": "OK"}

    def decide(self, database: str, commits: bool) -> None:
        transaction = self.cluster.transactions.get((database, self.header("label")))
        if not transaction:
            raise Refusal("transaction not found")
        if commits and not self.cluster.is_doris and transaction.state in ("COMMITTED", "VISIBLE"):
            return
        allowed = ("PRECOMMITTED", "PREPARED") if commits else ("PREPARE", "PRECOMMITTED", "PREPARED")
        require(transaction.state in allowed, f"transaction is already {transaction.state.lower()}, not pre-committed.")
        transaction.state = "COMMITTED" if commits else "ABORTED"
        transaction.delay = 3 if ".late_" in transaction.table else 0
        self.is_mute = commits and ".mute_" in transaction.table

    def state(self, database: str, label: str) -> str:
        """A commit returns before its rows are visible. Here they become so only when somebody asks."""
        transaction = self.cluster.transactions.get((database, label))
        if transaction and transaction.state == "COMMITTED":
            transaction.delay -= 1
            if transaction.delay < 0:
                self.cluster.publish(transaction)
        return transaction.state if transaction else "UNKNOWN"

    def log_message(self, format: str, *arguments: Any) -> None:
        pass
