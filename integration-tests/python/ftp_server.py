"""Serves the working folder over FTP with TLS, to the user etl: ftp_server.py PORT PASSWORD CERTIFICATE KEY"""

import sys

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import TLS_FTPHandler
from pyftpdlib.servers import FTPServer


def serve(port: str, password: str, certificate: str, key: str) -> None:
    class Handler(TLS_FTPHandler):
        authorizer = DummyAuthorizer()
        certfile, keyfile = certificate, key
        tls_control_required = tls_data_required = True
        auth_failed_timeout = 0.01

    Handler.authorizer.add_user("etl", password, ".", perm="elradfmw")
    FTPServer(("127.0.0.1", int(port)), Handler).serve_forever()


if __name__ == "__main__":
    serve(*sys.argv[1:])
