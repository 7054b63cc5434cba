"""A stand-in for one front end and one back end of Doris or StarRocks, written from their source.

Usage: python -m doris_stand_in doris|starrocks PASSWORD CERTIFICATE KEY

It prints its ports as one line of JSON. It refuses every statement that it does not know the real parser to take.
"""

import json
import ssl
import sys
import threading
from socketserver import TCPServer

from .cluster import Cluster
from .loads import HttpServer
from .wire import SqlServer


def start(server: TCPServer) -> int:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]


def main() -> None:
    system, password, certificate, key = sys.argv[1:]
    cluster = Cluster(system == "doris", password)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    back_end = f"127.0.0.1:{start(HttpServer(cluster, None, None))}"
    secure_back_end = f"localhost:{start(HttpServer(cluster, None, tls))}"
    ports = {
        "sql": start(SqlServer(cluster, tls)),
        "http": start(HttpServer(cluster, ("http", back_end), None)),
        "https": start(HttpServer(cluster, ("https", secure_back_end), tls)),
        "httpsToHttp": start(HttpServer(cluster, ("http", back_end), tls)),
    }
    print(json.dumps(ports), flush=True)
    threading.Event().wait()


main()
