"""ClickHouse's HTTP interface over the real engine, chdb, which cannot listen by itself.

Usage: clickhouse_front.py FOLDER PORT [CERTIFICATE KEY]

The engine has no accounts, so this plays a few: see PROFILES. All have the password "s3cret".
"""

import base64
import re
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import chdb

PROFILES: dict[str, dict[str, str]] = {
    "drover": {},
    "reader": {"readonly": "1"},
    # It may only select and insert.
    "loader": {},
    # Its results end without an error after 100 rows.
    "sampler": {"max_result_rows": "100", "result_overflow_mode": "break", "max_block_size": "100"},
    # It gets an exception within a result as servers before 24.11 sent it: bare, and with a proper end of the reply.
    "legacy": {},
}
NOT_SETTINGS = {"query", "query_id", "database", "default_format", "wait_end_of_query", "session_id", "compress"}
NOT_SETTINGS |= {"client_protocol_version", "buffer_size"}
# The server holds back this much of a result, and can answer with an error status until then.
HELD_BYTES = 1 << 20
TAG = "abcdefghijklmnop"
ARROW_END = b"\xff\xff\xff\xff\0\0\0\0"
INSERT = re.compile(rb"\s*(INSERT\s.*?)\sFORMAT\s+(\w+)[ \t]*\n?", re.DOTALL | re.IGNORECASE)
FORMAT = re.compile(r"\sFORMAT\s+(\w+)\s*$", re.IGNORECASE)

running: set[str] = set()
running_lock = threading.Lock()


class Refusal(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"Code: {code}. DB::Exception: {message}")


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def joined(pieces: Iterator[bytes], form: str) -> Iterator[bytes]:
    """The engine makes a whole Arrow stream of each piece, where the server sends one schema and one end."""
    if form != "ArrowStream":
        yield from pieces
        return
    for number, piece in enumerate(pieces):
        schema_length = 8 + int.from_bytes(piece[4:8], "little")
        yield piece[schema_length if number else 0 :].removesuffix(ARROW_END)
    yield ARROW_END


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any) -> None:
        pass

    def body(self) -> Iterator[bytes]:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while True:
            line = self.rfile.readline()
            size = int(line, 16) if line else -1
            piece = self.rfile.read(size) if size >= 0 else b""
            if len(piece) != size or not self.rfile.readline():
                raise ConnectionError("the request ends early")
            if size == 0:
                return
            yield piece

    def do_GET(self) -> None:
        if self.path.startswith("/ping"):
            self.reply(200, b"Ok.\n")
        else:
            self.do_POST()

    def do_POST(self) -> None:
        options = dict(parse_qsl(urlsplit(self.path).query))
        body, query_id, self.is_streaming = self.body(), None, False
        try:
            user = self.log_in()
            with running_lock:
                if options.get("query_id") in running:
                    raise Refusal(216, "Query with this id is already running. (QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING)")
                query_id = options.get("query_id")
                running.update(filter(None, [query_id]))
            with closing(chdb.connect(sys.argv[1])) as engine:
                self.configure(engine, user, options)
                self.answer(engine, user, options, body)
        except ConnectionError:
            self.close_connection = True
        except (Refusal, chdb.ChdbError, RuntimeError) as error:
            self.fail(str(error), body)
        finally:
            running.discard(query_id or "")

    def log_in(self) -> str:
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        self.user, _, password = login.partition(":")
        if self.user not in PROFILES or password != "s3cret":
            raise Refusal(516, f"{self.user}: Authentication failed. (AUTHENTICATION_FAILED)")
        return self.user

    def configure(self, engine: Any, user: str, options: dict[str, str]) -> None:
        if "database" in options:
            engine.query(f"USE `{options['database']}`")
        for settings in (PROFILES[user], {name: options[name] for name in options.keys() - NOT_SETTINGS}):
            if settings:
                engine.query("SET " + ", ".join(f"{name} = {literal(value)}" for name, value in settings.items()))

    def answer(self, engine: Any, user: str, options: dict[str, str], body: Iterator[bytes]) -> None:
        start = (options["query"] + "\n").encode() if "query" in options else b""
        start += next(body, b"")
        if insert := INSERT.match(start):
            with engine.send_insert(insert[1].decode(), insert[2].decode()) as inserter:
                for piece in filter(None, chain([start[insert.end() :]], body)):
                    inserter.append(piece)
                inserter.finish()
            self.reply(200, b"")
            return
        sql = (start + b"".join(body)).decode()
        if user == "loader" and re.match(r"\s*(CREATE|ALTER|DROP|TRUNCATE|EXCHANGE)", sql, re.IGNORECASE):
            raise Refusal(497, "loader: Not enough privileges. (ACCESS_DENIED)")
        named = FORMAT.search(sql)
        sql, form = (sql[: named.start()], named[1]) if named else (sql, options.get("default_format", "TabSeparated"))
        if "wait_end_of_query" in options or not re.match(r"[\s(]*(SELECT|WITH)", sql, re.IGNORECASE):
            self.reply(200, engine.query(sql, form).bytes())
        else:
            self.stream(engine, sql, form)

    def stream(self, engine: Any, sql: str, form: str) -> None:
        held = b""
        with engine.send_query(sql, form) as results:
            for piece in joined((result.bytes() for result in results), form):
                held += piece
                if len(held) > HELD_BYTES:
                    self.send_chunk(held)
                    held = b""
        if not self.is_streaming:
            self.reply(200, held)
            return
        if held:
            self.send_chunk(held)
        self.send_chunk(b"")

    def send_chunk(self, chunk: bytes) -> None:
        if not self.is_streaming:
            self.is_streaming = True
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            if self.user != "legacy":
                self.send_header("X-ClickHouse-Exception-Tag", TAG)
            self.end_headers()
        self.wfile.writelines([b"%x\r\n" % len(chunk), chunk, b"\r\n"])

    def fail(self, message: str, body: Iterator[bytes]) -> None:
        message = message[max(message.find("Code: "), 0) :] + f" (version {chdb.engine_version})\n"
        if not self.is_streaming:
            for _ in body:
                pass
            self.reply(500, message.encode())
        elif self.user == "legacy":
            self.send_chunk(message.encode())
            self.send_chunk(b"")
        else:
            self.send_chunk(f"\r\n__exception__\r\n{TAG}\r\n{message}{len(message)} {TAG}\r\n__exception__\r\n".encode())
            self.close_connection = True

    def reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    # The engine lives as long as one connection does.
    with closing(chdb.connect(sys.argv[1])):
        ThreadingHTTPServer.request_queue_size = 128
        server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
        if len(sys.argv) > 3:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(sys.argv[3], sys.argv[4])
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        print("listening", flush=True)
        server.serve_forever()


main()
