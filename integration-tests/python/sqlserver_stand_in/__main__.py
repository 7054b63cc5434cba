"""Usage: python -m sqlserver_stand_in PORT POSTGRESQL_URL CERTIFICATE KEY LOG_FOLDER"""

import socketserver
import ssl
import sys
from contextlib import suppress
from pathlib import Path

from .engine import Cluster
from .packets import Link
from .session import serve

port, url, certificate, key, log_folder = sys.argv[1:]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(certificate, key)
tls.maximum_version = ssl.TLSVersion.TLSv1_2
tls.set_alpn_protocols(["tds/8.0"])
cluster = Cluster(url, Path(log_folder))


class Handler(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with suppress(EOFError, OSError):
            serve(Link(self.request, tls), cluster)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 128


with Server(("127.0.0.1", int(port)), Handler) as server:
    print("listening", flush=True)
    server.serve_forever()
