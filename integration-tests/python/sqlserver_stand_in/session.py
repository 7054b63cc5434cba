"""One client: its login, and then its requests."""

import struct
import threading
import traceback
from queue import SimpleQueue

import psycopg

from . import packets, replies
from .batch import Batch
from .datatypes import LEGACY, Type, read_info
from .engine import Cluster, Connection, literal
from .packets import Link, Reader
from .replies import Failure, Reply
from .values import read_value

PROCEDURES = {10: "sp_executesql", 11: "sp_prepare", 12: "sp_execute", 13: "sp_prepexec", 15: "sp_unprepare"}
TRANSACTION_REQUESTS = {5: "BEGIN", 7: "COMMIT", 8: "ROLLBACK", 9: "SAVE"}
ROW = 0xD1

Requests = SimpleQueue[tuple[int, bytes | None] | None]


def serve(link: Link, cluster: Cluster) -> None:
    connection = _log_in(link, cluster)
    if not connection:
        return
    requests: Requests = SimpleQueue()
    threading.Thread(target=_listen, args=(link, connection, requests), daemon=True).start()
    with connection.open_until_closed(link.close):
        while request := requests.get():
            link.send(_answer(connection, *request))


def _log_in(link: Link, cluster: Cluster) -> Connection | None:
    login, reply = link.greet(), Reply()

    def field(place: int) -> bytes:
        start, length = struct.unpack_from("<HH", login, place)
        return login[start : start + 2 * length]

    scrambled = (byte ^ 0xA5 for byte in field(44))
    password = bytes(byte >> 4 | (byte & 15) << 4 for byte in scrambled).decode("utf-16-le")
    user, database = field(40).decode("utf-16-le"), field(68).decode("utf-16-le") or "master"
    try:
        connection = Connection(cluster, database.lower(), user, password, field(48).decode("utf-16-le"))
    except psycopg.OperationalError as error:
        if "does not exist" in str(error):
            reply.error(Failure(4060, f'Cannot open database "{database}" requested by the login.', 11))
        else:
            reply.error(Failure(18456, f"Login failed for user '{user}'.", 14))
        link.send(reply.finish())
        return None
    packet_size = min(struct.unpack_from("<I", login, 8)[0] or 4096, 16384)
    reply.change(replies.DATABASE, database, "master")
    reply.change(replies.COLLATION, Type("char").code_page[0], b"")
    reply.login_accepted()
    reply.change(replies.PACKET_SIZE, str(packet_size), "4096")
    link.send(reply.finish())
    link.packet_size = packet_size
    return connection


def _listen(link: Link, connection: Connection, requests: Requests) -> None:
    """Reads on while a request runs, so that an attention or a lost client ends it."""
    try:
        while True:
            request = link.receive()
            if request[0] == packets.ATTENTION:
                connection.interrupt()
            requests.put(request)
    except (EOFError, OSError):
        connection.interrupt()
        requests.put(None)


def _answer(connection: Connection, kind: int, body: bytes | None) -> bytes:
    reply = connection.reply = Reply()
    reader = Reader(body or b"")
    try:
        if body is None:
            connection.bulk_load = None
            reply.done(replies.ERROR)
        elif kind == packets.ATTENTION:
            connection.is_interrupted, connection.bulk_load = False, None
            reply.done(replies.ATTENTION_SEEN)
        elif kind == packets.BULK:
            _load(connection, reader)
        else:
            _check_headers(connection, reader)
            {packets.BATCH: _run_batch, packets.RPC: _call, packets.TRANSACTION: _transact}[kind](connection, reader)
    except Failure as failure:
        if not connection.is_interrupted:
            reply.error(failure)
    except (ValueError, LookupError, ArithmeticError, StopIteration, struct.error) as error:
        traceback.print_exc()
        reply.error(Failure(4002, f"The stand-in cannot take this request: {error!r}"))
    return reply.finish()


def _check_headers(connection: Connection, reader: Reader) -> None:
    headers = Reader(reader.take(reader.number(4) - 4))
    while headers.has_more():
        header = headers.take(headers.number(4) - 4)
        if header[:2] == b"\2\0" and connection.depth and header[2:10] != connection.descriptor:
            raise Failure(3989, "New request is not allowed to start because it should come with a valid descriptor.")
    if connection.bulk_load:
        connection.bulk_load = None
        raise Failure(4022, "Bulk load data was expected but not sent. The batch will be terminated.")


def _run_batch(connection: Connection, reader: Reader) -> None:
    Batch(connection).run(reader.data[reader.at :].decode("utf-16-le"))


def _call(connection: Connection, reader: Reader) -> None:
    length = reader.number(2)
    name = PROCEDURES[reader.number(2)] if length == 0xFFFF else reader.take(2 * length).decode("utf-16-le")
    reader.take(2)
    values = []
    while reader.has_more():
        reader.text()
        reader.take(1)
        values.append(read_value(reader, *read_info(reader), in_row=False))
    connection.reply.done_token = replies.DONE_IN_PROCEDURE
    handle = None
    if name in ("sp_prepare", "sp_prepexec"):
        handle = len(connection.prepared)
        connection.prepared.append((values[2] or "", values[1] or ""))
    try:
        if name == "sp_executesql":
            Batch(connection).run_with(values[0] or "", "".join(filter(None, values[1:2])), values[2:])
        elif name == "sp_prepexec":
            Batch(connection).run_with(*connection.prepared[-1], values[3:])
        elif name == "sp_execute":
            Batch(connection).run_with(*connection.prepared[int(values[0] or 0)], values[1:])
        elif name not in ("sp_prepare", "sp_unprepare"):
            raise Failure(2812, f"Could not find stored procedure '{name}'.")
    except Failure as failure:
        connection.reply.error(failure)
    connection.reply.returned(handle)


def _transact(connection: Connection, reader: Reader) -> None:
    verb = TRANSACTION_REQUESTS[reader.number(2)]
    reader.take(verb == "BEGIN")
    name = reader.text()
    begins_another = verb in ("COMMIT", "ROLLBACK") and reader.number(1) & 1
    Batch(connection).run(f"{verb} TRANSACTION {name};" + "BEGIN TRANSACTION" * begins_another)


def _load(connection: Connection, reader: Reader) -> None:
    load, connection.bulk_load = connection.bulk_load, None
    if not load or reader.number(1) != 0x81:
        raise Failure(4804, "The rows of a bulk load must follow INSERT BULK, and begin with their metadata.")
    columns, rows = [], []
    for _ in range(reader.number(2)):
        reader.take(6)
        columns.append(read_info(reader))
        if columns[-1][0].name in LEGACY:
            reader.text(2)
        reader.text()
    null = "NULL" if load.keeps_nulls else "DEFAULT"
    while reader.has_more() and reader.number(1) == ROW:
        try:
            values = [read_value(reader, *column, in_row=True) for column in columns]
        except ValueError as error:
            raise Failure(4815, f"Received an invalid value from the bcp client: {error}") from error
        rows.append("(" + ", ".join(null if value is None else literal(value) for value in values) + ")")
    if rows:
        connection.run(f"INSERT INTO {load.table} ({load.columns}) OVERRIDING SYSTEM VALUE VALUES {', '.join(rows)}")
        connection.advance_identity(load.table)
    connection.row_count = len(rows)
    connection.reply.done(replies.COUNT, len(rows))
