"""Messages as packets, PRELOGIN, and TLS."""

import socket
import ssl
import struct
import threading
from contextlib import suppress

BATCH, RPC, REPLY, ATTENTION, BULK, TRANSACTION, LOGIN, PRELOGIN = 1, 3, 4, 6, 7, 14, 16, 18
END_OF_MESSAGE, IGNORE = 1, 2
ENCRYPT_LOGIN, ENCRYPT_ALL, ENCRYPT_NOTHING = 0, 1, 2
TLS_RECORD = b"\x16"
# SQL Server 2019
VERSION = bytes([15, 0, 0x07, 0xD0])


def utf16(text: str) -> bytes:
    return text.encode("utf-16-le")


def counted(text: str, width: int = 1) -> bytes:
    """B_VARCHAR, or with a width of 2 US_VARCHAR."""
    return (len(utf16(text)) // 2).to_bytes(width, "little") + utf16(text)


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, count: int) -> bytes:
        self.at += count
        if self.at > len(self.data):
            raise ValueError("the message ends early")
        return self.data[self.at - count : self.at]

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def text(self, width: int = 1) -> str:
        return self.take(2 * self.number(width)).decode("utf-16-le")

    def has_more(self) -> bool:
        return self.at < len(self.data)


class Link:
    """One thread may receive while another sends."""

    def __init__(self, peer: socket.socket, context: ssl.SSLContext) -> None:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.peer, self.packet_size = peer, 4096
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_side=True)
        self.tls_lock, self.is_encrypted = threading.Lock(), False

    def close(self) -> None:
        with suppress(OSError):
            self.peer.shutdown(socket.SHUT_RDWR)

    def _read_plain(self, limit: int) -> bytes:
        if data := self.peer.recv(limit):
            return data
        raise EOFError

    def _read_decrypted(self, limit: int) -> bytes:
        while True:
            with self.tls_lock, suppress(ssl.SSLWantReadError):
                if data := self.tls.read(limit):
                    return data
                raise EOFError
            data = self._read_plain(65536)
            with self.tls_lock:
                self.incoming.write(data)

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            data += (self._read_decrypted if self.is_encrypted else self._read_plain)(count - len(data))
        return data

    def receive(self) -> tuple[int, bytes | None]:
        """A message's kind, and its body unless the client withdrew it."""
        parts = []
        while True:
            kind, status, length = struct.unpack(">BBH4x", self._read(8))
            if kind != PRELOGIN and length > self.packet_size:
                raise EOFError
            parts.append(self._read(length - 8))
            if status & END_OF_MESSAGE:
                return kind, None if status & IGNORE else b"".join(parts)

    def send(self, body: bytes, kind: int = REPLY) -> None:
        room = self.packet_size - 8
        for number, start in enumerate(range(0, len(body), room), 1):
            part = body[start : start + room]
            packet = struct.pack(">BBHHBx", kind, start + room >= len(body), len(part) + 8, 0, number % 256) + part
            if self.is_encrypted:
                with self.tls_lock:
                    self.tls.write(packet)
                    packet = self.outgoing.read()
            self.peer.sendall(packet)

    def _shake_hands(self, is_wrapped: bool) -> None:
        while not self.is_encrypted:
            self.incoming.write(self.receive()[1] or b"" if is_wrapped else self._read_plain(65536))
            is_done = False
            with suppress(ssl.SSLWantReadError):
                self.tls.do_handshake()
                is_done = True
            if is_wrapped:
                self.send(self.outgoing.read(), PRELOGIN)
            else:
                self.peer.sendall(self.outgoing.read())
            self.is_encrypted = is_done

    def greet(self) -> bytes:
        """Agrees on encryption, and returns the LOGIN7 message."""
        is_strict = self.peer.recv(1, socket.MSG_PEEK) == TLS_RECORD
        if is_strict:
            self._shake_hands(is_wrapped=False)
        request = self.receive()[1] or b""
        options = {token: request[at] for token, at, size in struct.iter_unpack(">BHH", _table(request)) if size}
        wish = options[1] if options[1] in (ENCRYPT_LOGIN, ENCRYPT_NOTHING) else ENCRYPT_ALL
        # Version, encryption, instance, thread and MARS
        values = [VERSION + bytes(2), bytes([wish]), b"\0", b"", b"\0"]
        table, at = b"", 5 * len(values) + 1
        for token, value in enumerate(values):
            table += struct.pack(">BHH", token, at, len(value))
            at += len(value)
        self.send(table + b"\xff" + b"".join(values))
        if not is_strict and wish != ENCRYPT_NOTHING:
            self._shake_hands(is_wrapped=True)
        kind, login = self.receive()
        if kind != LOGIN or not login:
            raise EOFError
        self.is_encrypted = is_strict or wish == ENCRYPT_ALL
        return login


def _table(prelogin: bytes) -> bytes:
    return prelogin[: next(at for at in range(0, len(prelogin), 5) if prelogin[at] == 0xFF)]
