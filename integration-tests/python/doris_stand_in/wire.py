"""The front end's side of MySQL's protocol: native passwords, TLS, and queries as text. It prepares nothing."""

import os
import sqlite3
import ssl
import struct
from hashlib import sha1
from socketserver import BaseRequestHandler, ThreadingTCPServer

from .cluster import Cluster, Result
from .tables import Refusal

CONNECT_WITH_DB, PROTOCOL_41, SSL, SECURE_CONNECTION, PLUGIN_AUTH = 0x8, 0x200, 0x800, 0x8000, 0x80000
CAPABILITIES = 0x1 | 0x4 | CONNECT_WITH_DB | PROTOCOL_41 | SSL | SECURE_CONNECTION | PLUGIN_AUTH
QUIT, QUERY = 1, 3
OK, END = b"\0\0\0\0\0\0\0", b"\xfe\0\0\0\0"
TYPE_CODES = {
    "boolean": 1, "tinyint": 1, "smallint": 2, "int": 3, "float": 4, "double": 5, "bigint": 8,
    "date": 10, "datetime": 12, "decimal": 246, "string": 252,
}  # fmt: skip


def counted(data: bytes) -> bytes:
    return (bytes([len(data)]) if len(data) < 251 else b"\xfd" + len(data).to_bytes(3, "little")) + data


class SqlServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, cluster: Cluster, tls: ssl.SSLContext) -> None:
        super().__init__(("127.0.0.1", 0), Session)
        self.cluster, self.tls = cluster, tls


class Session(BaseRequestHandler):
    server: SqlServer
    sequence = 0

    def receive(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            if not (more := self.request.recv(length - len(data))):
                raise ConnectionError
            data += more
        return data

    def read(self) -> bytes:
        head = self.receive(4)
        self.sequence = head[3] + 1
        return self.receive(int.from_bytes(head[:3], "little"))

    def write(self, *packets: bytes) -> None:
        framed = []
        for packet in packets:
            framed.append(len(packet).to_bytes(3, "little") + bytes([self.sequence % 256]) + packet)
            self.sequence += 1
        self.request.sendall(b"".join(framed))

    def refuse(self, code: int, message: str) -> None:
        self.write(struct.pack("<BH", 0xFF, code) + b"#HY000" + message.encode())

    def handle(self) -> None:
        try:
            database = self.log_in()
            while database is not None and (command := self.read())[0] != QUIT:
                if command[0] == QUERY:
                    self.query(database, command[1:].decode())
                else:
                    self.refuse(1047, "Unsupported command")
        except OSError:
            return

    def log_in(self) -> str | None:
        cluster, nonce = self.server.cluster, os.urandom(10).hex().encode()
        flags = struct.pack("<HBHHB", CAPABILITIES & 0xFFFF, 33, 0, CAPABILITIES >> 16, 21)
        version = b"5.7.99" if cluster.is_doris else b"8.0.33"
        self.write(
            b"\x0a%b\0\1\0\0\0%b\0%b%b%b\0mysql_native_password\0" % (version, nonce[:8], flags, bytes(10), nonce[8:])
        )
        response = self.read()
        if int.from_bytes(response[:4], "little") & SSL:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
            response = self.read()
        user, rest = response[32:].split(b"\0", 1)
        scramble, rest = rest[1 : 1 + rest[0]], rest[1 + rest[0] :]
        database = rest.split(b"\0")[0].decode() if response[0] & CONNECT_WITH_DB else ""
        hashed = sha1(cluster.password.encode()).digest()
        if scramble != bytes(a ^ b for a, b in zip(hashed, sha1(nonce + sha1(hashed).digest()).digest(), strict=True)):
            self.refuse(1045, f"Access denied for user '{user.decode()}'")
        elif database and database not in cluster.databases:
            self.refuse(1049, f"Unknown database '{database}'")
        else:
            self.write(OK)
            return database
        return None

    def query(self, database: str, sql: str) -> None:
        try:
            with self.server.cluster.lock:
                result = self.server.cluster.execute(database, sql)
        except (Refusal, sqlite3.Error) as error:
            self.refuse(1105, f"errCode = 2, detailMessage = {error}")
        else:
            self.write(*([OK] if result is None else packets_of(result)))


def packets_of(result: Result) -> list[bytes]:
    columns, rows = result
    packets = [bytes([len(columns)]) if len(columns) < 251 else struct.pack("<BH", 0xFC, len(columns))]
    for name, kind in columns:
        texts = b"".join(counted(text.encode()) for text in ("def", "", "", "", name, name))
        packets.append(texts + struct.pack("<BHIBHBH", 12, 33, 255, TYPE_CODES.get(kind, 254), 0, 0, 0))
    cells = (b"".join(b"\xfb" if cell is None else counted(str(cell).encode()) for cell in row) for row in rows)
    return [*packets, END, *cells, END]
